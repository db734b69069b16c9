//! Accepts a sandbox's connections and takes each through one decision: rules, guard, log, dial.

mod forward;
mod http;
mod socks;
#[cfg(test)]
mod tests;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use crate::rules::Route;
use crate::splice::Pipes;
use crate::{Decision, DecisionLog, Host, LiveRules, Network, Refusal, Rules, Target, Verdict, Via};

/// The most tunnels that one sandbox has open, counting those being dialled.
pub const MAX_TUNNELS: usize = 256;
/// Tunnels, and clients that are yet to be answered. Further ones wait in the kernel's backlog.
const MAX_CLIENTS: usize = 2 * MAX_TUNNELS;
/// For looking up a name and connecting, together.
const DIAL_TIME: Duration = Duration::from_secs(10);
/// For a client to say where it wants to go.
const REQUEST_TIME: Duration = Duration::from_secs(10);
/// How long a connection waits for the operator.
const ASK_TIME: Duration = Duration::from_secs(60);
/// The pause when the process has no descriptor left to accept a client with.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// One sandbox's proxy.
pub struct Proxy<N, L> {
    rules: Arc<LiveRules>,
    network: N,
    log: L,
    clients: Arc<Semaphore>,
    tunnels: Arc<Semaphore>,
    pipes: Pipes,
}

/// An open connection to a server, counted against the sandbox's tunnels.
struct Upstream {
    stream: TcpStream,
    permit: Permit,
}

/// What a connection was allowed as.
struct Permit {
    target: Target,
    address: IpAddr,
    _slot: OwnedSemaphorePermit,
}

impl Permit {
    async fn withdrawn(&self, rules: &LiveRules) {
        rules.until(|rules| !rules.would_dial(&self.target, self.address)).await;
    }
}

enum Failure {
    Refused(Refusal),
    Unreachable(io::Error),
    Unlogged(io::Error),
}

impl<N: Network, L: DecisionLog> Proxy<N, L> {
    /// Each new connection is judged by `rules` as they are at that moment.
    pub fn new(rules: Arc<LiveRules>, network: N, log: L) -> Arc<Self> {
        let [clients, tunnels] = [MAX_CLIENTS, MAX_TUNNELS].map(|count| Arc::new(Semaphore::new(count)));
        Arc::new(Self { rules, network, log, clients, tunnels, pipes: Pipes::default() })
    }

    /// Accepts the next client on `listener`, and returns the work of serving it. The caller runs
    /// that work, and closes the tunnel by dropping it.
    pub async fn accept(
        self: &Arc<Self>,
        listener: &TcpListener,
        via: Via,
    ) -> io::Result<impl Future<Output = ()> + use<N, L>> {
        let (client, slot) = loop {
            match listener.accept().await {
                Ok((client, _)) => {
                    break (client, self.clients.clone().acquire_owned().await.map_err(io::Error::other)?);
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => return Err(error),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            }
        };
        let proxy = self.clone();
        Ok(async move {
            let served = match via {
                Via::Proxy | Via::Socks => proxy.serve_either(client).await,
                Via::LocalPort => proxy.serve_local_port(client).await,
            };
            // What fails here is this one connection, and its client sees that it closed.
            drop((served, slot));
        })
    }

    /// One port serves HTTP and SOCKS5.
    async fn serve_either(&self, client: TcpStream) -> io::Result<()> {
        let (deadline, mut first) = (Instant::now() + REQUEST_TIME, [0]);
        within(deadline, client.peek(&mut first)).await?;
        if first == [socks::VERSION] {
            self.serve_socks(client, deadline).await
        } else {
            self.serve_http(client).await
        }
    }

    async fn refuse(&self, target: Option<Target>, via: Via, refusal: Refusal) -> Failure {
        let recorded =
            self.log.record(Decision { target, via, verdict: Verdict::Deny(refusal.clone()) }).await;
        recorded.map_or_else(Failure::Unlogged, |()| Failure::Refused(refusal))
    }

    async fn serve_local_port(&self, client: TcpStream) -> io::Result<()> {
        let target = Target { host: Host::Name("localhost".to_owned()), port: client.local_addr()?.port() };
        match self.open(&target, Via::LocalPort).await {
            Ok(upstream) => self.tunnel(&client, &upstream).await,
            // A reset is the nearest thing to "connection refused" that is left to say.
            Err(_) => Ok(rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO))?),
        }
    }

    async fn open(&self, target: &Target, via: Via) -> Result<Upstream, Failure> {
        self.ask(target, via).await.map_err(Failure::Unlogged)?;
        let (deadline, rules) = (Instant::now() + DIAL_TIME, self.rules.current());
        let (checked, waived) = match rules.route_in_mode(target) {
            Ok((route, waived)) => (self.check(&rules, route, deadline).await, waived),
            Err(refusal) => (Err(Failure::Refused(refusal)), None),
        };
        let addresses = checked.as_ref().map(|(addresses, _)| addresses.clone()).unwrap_or_default();
        let verdict = match (&checked, waived) {
            (Err(Failure::Refused(refusal)), _) => Verdict::Deny(refusal.clone()),
            (_, Some(waived)) => Verdict::Observe(addresses, waived),
            (_, None) => Verdict::Allow(addresses),
        };
        self.log
            .record(Decision { target: Some(target.clone()), via, verdict })
            .await
            .map_err(Failure::Unlogged)?;
        let (addresses, slot) = checked?;
        let (stream, address) =
            self.dial(&addresses, target.port, deadline).await.map_err(Failure::Unreachable)?;
        Ok(Upstream { stream, permit: Permit { target: target.clone(), address, _slot: slot } })
    }

    async fn tunnel(&self, client: &TcpStream, upstream: &Upstream) -> io::Result<()> {
        tokio::select! {
            ended = self.pipes.tunnel(client, &upstream.stream) => ended,
            () = upstream.permit.withdrawn(&self.rules) => Ok(()),
        }
    }

    /// Returns once the rules have an answer, or the time for one is up; they then refuse it.
    async fn ask(&self, target: &Target, via: Via) -> io::Result<()> {
        if self.rules.current().asks_about(target) {
            let waiting = self.rules.wait_for(target);
            if waiting.is_first {
                self.log
                    .record(Decision { target: Some(target.clone()), via, verdict: Verdict::Ask })
                    .await?;
            }
            tokio::time::timeout(ASK_TIME, self.rules.until(|rules| !rules.asks_about(target))).await.ok();
        }
        Ok(())
    }

    async fn check(
        &self,
        rules: &Rules,
        route: Route<'_>,
        deadline: Instant,
    ) -> Result<(Vec<IpAddr>, OwnedSemaphorePermit), Failure> {
        let slot = self
            .tunnels
            .clone()
            .try_acquire_owned()
            .map_err(|_| Failure::Refused(Refusal::TooManyTunnels))?;
        let addresses = match route {
            Route::Known(addresses) => addresses,
            Route::LookUp(name) => {
                let resolved =
                    within(deadline, self.network.resolve(name)).await.map_err(Failure::Unreachable)?;
                rules.guard(&resolved).map_err(Failure::Refused)?
            }
        };
        Ok((addresses, slot))
    }

    /// Tries the addresses in turn, each with an even share of the time that is left.
    async fn dial(
        &self,
        addresses: &[IpAddr],
        port: u16,
        deadline: Instant,
    ) -> io::Result<(TcpStream, IpAddr)> {
        let mut first_error = None;
        for (tried, address) in addresses.iter().enumerate() {
            let now = Instant::now();
            let share = deadline.saturating_duration_since(now) / (addresses.len() - tried) as u32;
            match within(now + share, self.network.dial(SocketAddr::new(*address, port))).await {
                Ok(stream) => return Ok((stream, *address)),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| io::Error::other("the name has no address")))
    }
}

async fn within<T>(deadline: Instant, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout_at(deadline, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}
