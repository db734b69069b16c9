//! The state that a sandbox's front ends share, their accept loop, and what happens to a client once it is allowed.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::either::Either;

use super::budget::FdShare;
use super::dialer::{Connection, Destination, Dialer};
use super::live_rules::LiveRules;
use super::owner::Owner;
use super::relay::Relay;
use super::route::RouteServer;
use crate::egress::{Egress, NetworkIo, OutboundStream, set_tcp_options};
use crate::name_server::NameServer;
use crate::rules::MAX_TUNNELS;
use crate::tls::RouteCertificates;

/// The most clients being served, with or without a tunnel. Further clients wait in the listener's backlog.
const MAX_CLIENTS: usize = 2 * MAX_TUNNELS;
/// The pause after `accept` fails, which happens when the process is out of file descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// One sandbox's proxy. It has its own connection limits, and uses its session's share of file descriptors.
pub struct Proxy<N, O> {
    pub(super) dialer: Arc<Dialer<N, O>>,
    pub(super) routes: Arc<RouteServer<N, O>>,
    pub(super) relay: Relay,
    pub(super) name_server: Mutex<NameServer>,
    pub(super) client_slots: Arc<Semaphore>,
}

impl<N: NetworkIo, O: Owner> Proxy<N, O> {
    /// Creates a proxy, which does nothing until its `serve` methods are given sockets. Each connection is checked
    /// against the `rules` that are current when it arrives.
    pub fn new(
        rules: Arc<LiveRules>,
        egress: Egress,
        certificates: RouteCertificates,
        network: N,
        owner: O,
        fd_share: Arc<FdShare>,
    ) -> Arc<Self> {
        let dialer = Arc::new(Dialer::new(rules, egress, network, owner, fd_share));
        Arc::new(Self {
            routes: Arc::new(RouteServer::new(dialer.clone(), certificates)),
            dialer,
            relay: Relay::default(),
            name_server: Mutex::default(),
            client_slots: Arc::new(Semaphore::new(MAX_CLIENTS)),
        })
    }

    /// Accepts clients, and runs `serve_client` for each in its own task, which holds one of `slots`.
    pub(super) async fn accept_loop<F: Future<Output = io::Result<()>> + Send + 'static>(
        self: &Arc<Self>,
        listener: &TcpListener,
        slots: &Arc<Semaphore>,
        serve_client: impl Fn(Arc<Self>, TcpStream) -> F,
    ) -> io::Result<()> {
        // Accepted sockets inherit the listener's options.
        set_tcp_options(listener)?;
        loop {
            let client = match listener.accept().await {
                Ok((client, _)) => client,
                // The socket is not listening, so a retry cannot succeed.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => return Err(error),
                Err(_) => {
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                }
            };
            let slot = slots.clone().acquire_owned().await.map_err(io::Error::other)?;
            let fds = self.dialer.fd_share.acquire().await;
            self.spawn_client(serve_client(self.clone(), client), (slot, fds));
        }
    }

    /// Runs the future that serves one client, and keeps `slots` until the future ends.
    pub(super) fn spawn_client(
        &self,
        serving: impl Future<Output = io::Result<()>> + Send + 'static,
        slots: impl Send + 'static,
    ) {
        // Without the box, each future that wraps this large future would reserve space for a copy.
        let serving = Box::pin(serving);
        self.dialer.owner.spawn(async move {
            // An error affects only this connection, and the client sees the connection close.
            serving.await.ok();
            drop(slots);
        });
    }

    /// Connects an allowed client to its destination. `early_data` holds bytes read past the client's request.
    pub(super) async fn serve_destination(
        &self,
        mut client: TcpStream,
        early_data: Bytes,
        destination: Destination,
    ) -> io::Result<()> {
        match destination {
            Destination::Route(target, route) => {
                Box::pin(self.routes.serve_client(client, early_data, target, route)).await
            }
            Destination::Tunnel(Connection { mut stream, permit }) => tokio::select! {
                result = self.run_tunnel(&mut client, early_data, &mut stream) => result,
                () = permit.revoked(&self.dialer.rules) => Ok(()),
            },
        }
    }

    async fn run_tunnel(
        &self,
        client: &mut TcpStream,
        early_data: Bytes,
        server: &mut OutboundStream,
    ) -> io::Result<()> {
        server.write_all(&early_data).await?;
        server.flush().await?;
        // Frees hyper's read buffer, which would otherwise live as long as the tunnel.
        drop(early_data);
        match server {
            Either::Left(tcp) => self.relay.run(client, tcp).await,
            Either::Right(tls) => Box::pin(tokio::io::copy_bidirectional(client, tls)).await.map(drop),
        }
    }
}

/// Makes closing `client` send a reset. For an accepted connection, that is the closest thing to "connection refused".
pub fn reset_on_close(client: &TcpStream) -> io::Result<()> {
    Ok(rustix::net::sockopt::set_socket_linger(client, Some(Duration::ZERO))?)
}
