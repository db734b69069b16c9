//! One sandbox's proxy. Each front end finds out where a client wants to go, and [`decide`] does the rest.

mod decide;
#[cfg(target_os = "linux")]
mod direct;
mod dns;
mod failure;
mod forward;
mod http;
mod key;
mod publish;
mod redacted;
mod route;
mod socks;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::RecvFlags;
use rustls::ClientConfig;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{Instant, timeout_at};
use tokio_util::either::Either;

use self::decide::{Opened, Upstream};
pub use self::key::Key;
pub use self::socks::negotiate as negotiate_socks;
use crate::egress::Wire;
use crate::keep_alive::keep_alive;
use crate::splice::Pipes;
use crate::{Egress, Host, Identities, LiveRules, Names, Network, Owner, Share, Target, Via};

/// The most tunnels that one sandbox has open, counting those being dialled.
pub const MAX_TUNNELS: usize = 256;
/// Tunnels, and clients that are yet to be answered. Further ones wait in the kernel.
const MAX_CLIENTS: usize = 2 * MAX_TUNNELS;
const MAX_LOOKUPS: usize = 16;
/// For looking up a name and connecting, together.
const DIAL_TIME: Duration = Duration::from_secs(10);
/// For a client to say where it wants to go.
const REQUEST_TIME: Duration = Duration::from_secs(10);
/// Room for the `CONNECT` of most clients.
const USUAL_REQUEST: usize = 512;
/// The pause when the process has no descriptor left to accept a client with.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// One sandbox's proxy. Its limits are its own, and it draws on its session's share of descriptors.
pub struct Proxy<N, O> {
    rules: Arc<LiveRules>,
    egress: Egress,
    identities: Identities,
    network: N,
    owner: O,
    share: Arc<Share>,
    clients: Arc<Semaphore>,
    tunnels: Arc<Semaphore>,
    /// Requests on routes, of which one connection can carry many.
    requests: Arc<Semaphore>,
    lookups: Arc<Semaphore>,
    /// Names that got no answer here, behind a company's proxy, and when.
    unanswered: Mutex<HashMap<String, Instant>>,
    key: OnceLock<Key>,
    pipes: Pipes,
    names: Mutex<Names>,
    tls: OnceCell<ClientConfig>,
    pools: OnceLock<route::Pools<N, O>>,
}

impl<N: Network, O: Owner> Proxy<N, O> {
    /// Each new connection is judged by `rules` as they are at that moment.
    pub fn new(
        rules: Arc<LiveRules>,
        egress: Egress,
        identities: Identities,
        network: N,
        owner: O,
        share: Arc<Share>,
    ) -> Arc<Self> {
        let [clients, tunnels, requests, lookups] =
            [MAX_CLIENTS, MAX_TUNNELS, MAX_TUNNELS, MAX_LOOKUPS].map(|count| Arc::new(Semaphore::new(count)));
        let (key, unanswered, pipes, names, tls, pools) = Default::default();
        Arc::new(Self {
            rules,
            egress,
            identities,
            network,
            owner,
            clients,
            tunnels,
            requests,
            lookups,
            unanswered,
            key,
            share,
            pipes,
            names,
            tls,
            pools,
        })
    }

    /// Serves the proxy's own port, for HTTP and SOCKS5. Where others can reach that, clients must show `key`.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, key: Option<Key>) -> io::Result<()> {
        if let Some(key) = key {
            self.key.get_or_init(|| key);
        }
        self.serve_each(&listener, &self.clients, Self::serve_either).await
    }

    /// Serves a listener that leads to `port` of the host's loopback.
    pub async fn serve_local_port(self: Arc<Self>, listener: TcpListener, port: u16) -> io::Result<()> {
        let serve = move |proxy: Arc<Self>, client: TcpStream| async move {
            let target = Target { host: Host::Name("localhost".to_owned()), port };
            match proxy.open(&target, Via::LocalPort).await {
                Ok(opened) => proxy.carry(client, Bytes::new(), opened).await,
                Err(_) => reset(&client),
            }
        };
        self.serve_each(&listener, &self.clients, serve).await
    }

    async fn serve_each<F: Future<Output = io::Result<()>> + Send + 'static>(
        self: &Arc<Self>,
        listener: &TcpListener,
        slots: &Arc<Semaphore>,
        serve: impl Fn(Arc<Self>, TcpStream) -> F,
    ) -> io::Result<()> {
        // Each client inherits it.
        keep_alive(listener)?;
        loop {
            match listener.accept().await {
                Ok((client, _)) => {
                    let slot = slots.clone().acquire_owned().await.map_err(io::Error::other)?;
                    let slot = (slot, self.share.take().await);
                    // Each future that wraps it would otherwise hold a copy of it.
                    let serving = Box::pin(serve(self.clone(), client));
                    // What fails here is this one connection, and its client sees that it closed.
                    self.owner.spawn(async move { drop((serving.await, slot)) });
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => return Err(error),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            }
        }
    }

    async fn serve_either(self: Arc<Self>, client: TcpStream) -> io::Result<()> {
        let (deadline, mut start) = (Instant::now() + REQUEST_TIME, [0; USUAL_REQUEST]);
        // It has often come by now, which the event loop does not know yet.
        let size = match rustix::net::recv(&client, &mut start, RecvFlags::PEEK) {
            Err(Errno::AGAIN) => within(deadline, client.peek(&mut start)).await?,
            peeked => peeked?.0,
        };
        if start[0] == socks::VERSION {
            return Box::pin(self.serve_socks(client, deadline)).await;
        }
        let Some((target, size)) = http::whole_connect(&start[..size]).filter(|_| self.key.get().is_none())
        else {
            return Box::pin(self.serve_http(client, None)).await;
        };
        match self.open(&target, Via::Proxy).await {
            Ok(opened) => {
                http::grant_connect(&client, &mut start[..size])?;
                self.carry(client, Bytes::new(), opened).await
            }
            Err(failure) => Box::pin(self.serve_http(client, Some(failure))).await,
        }
    }

    /// Serves a client that has been let through. `early` is what it sent behind its request.
    async fn carry(self: &Arc<Self>, mut client: TcpStream, early: Bytes, opened: Opened) -> io::Result<()> {
        let Upstream { mut wire, permit } = match opened {
            Opened::Tunnel(upstream) => upstream,
            Opened::Route(target, route) => {
                return Box::pin(self.serve_route(client, early, target, route)).await;
            }
        };
        tokio::select! {
            ended = self.relay(&mut client, early, &mut wire) => ended,
            () = permit.withdrawn(&self.rules) => Ok(()),
        }
    }

    async fn relay(&self, client: &mut TcpStream, early: Bytes, server: &mut Wire) -> io::Result<()> {
        server.write_all(&early).await?;
        server.flush().await?;
        drop(early);
        match server {
            Either::Left(server) => self.pipes.tunnel(client, server).await,
            Either::Right(server) => Box::pin(tokio::io::copy_bidirectional(client, server)).await.map(drop),
        }
    }
}

/// The nearest thing to "connection refused" that is left to say to a client that was accepted.
fn reset(client: &TcpStream) -> io::Result<()> {
    Ok(rustix::net::sockopt::set_socket_linger(client, Some(Duration::ZERO))?)
}

async fn within<T>(deadline: Instant, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout_at(deadline, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}
