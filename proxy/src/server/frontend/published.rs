//! Published ports: connections from the host's loopback to a server in the sandbox.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::egress::{NetworkIo, set_tcp_options};
use crate::hosts::{Host, LOOPBACK, Target};
use crate::rules::{Decision, ListenerKey, MAX_TUNNELS, Verdict, Via};
use crate::server::owner::Owner;
use crate::server::proxy::{Proxy, reset_on_close};
use crate::server::timeouts::{DIAL_TIMEOUT, with_deadline};

impl<N: NetworkIo, O: Owner> Proxy<N, O> {
    /// Forwards the clients of `listener`, which is on the host, to the port that the rules publish with `key`.
    /// Returns when the rules publish nothing there.
    pub async fn serve_published(self: Arc<Self>, listener: TcpListener, key: ListenerKey) -> io::Result<()> {
        // These clients have a separate limit. Other users of the machine can connect too, and must not be able to use
        // up the sandbox's own client slots.
        let slots = Arc::new(Semaphore::new(MAX_TUNNELS));
        let serve_client = |proxy: Arc<Self>, client| proxy.serve_published_client(client, key);
        tokio::select! {
            result = self.accept_loop(&listener, &slots, serve_client) => result,
            () = self.dialer.rules.wait_until(|rules| !rules.published.contains_key(&key)) => Ok(()),
        }
    }

    async fn serve_published_client(
        self: Arc<Self>,
        mut client: TcpStream,
        key: ListenerKey,
    ) -> io::Result<()> {
        let Some(&port) = self.dialer.rules.current().published.get(&key) else { return Ok(()) };
        tokio::select! {
            result = self.relay_to_sandbox(&mut client, port) => result.or_else(|_| reset_on_close(&client)),
            () = self.dialer.rules.wait_until(|rules| rules.published.get(&key) != Some(&port)) => Ok(()),
        }
    }

    async fn relay_to_sandbox(&self, client: &mut TcpStream, port: u16) -> io::Result<()> {
        let mut server = self.connect_in_sandbox(port).await?;
        self.relay.run(client, &mut server).await
    }

    /// Records an inbound connection, and connects to `port` of the sandbox's loopback.
    pub(super) async fn connect_in_sandbox(&self, port: u16) -> io::Result<TcpStream> {
        let target = Target { host: Host::localhost(), port };
        let decision = Decision::new(Some(&target), Via::Published, Verdict::Allow(LOOPBACK.into()));
        self.dialer.owner.record(decision).await?;
        connect_to_loopback(port, |is_ipv6| self.dialer.owner.sandbox_socket(is_ipv6)).await
    }
}

/// Connects to `port` of the loopback in the network of the sockets from `create_socket`, whose argument asks for IPv6.
pub(super) async fn connect_to_loopback<F: Future<Output = io::Result<OwnedFd>>>(
    port: u16,
    create_socket: impl Fn(bool) -> F,
) -> io::Result<TcpStream> {
    // A server that listens on `localhost` may have bound either address.
    let [ipv4, ipv6] = LOOPBACK.map(|address| SocketAddr::new(address, port));
    let server = match dial(create_socket(false).await?, ipv4).await {
        Ok(server) => server,
        Err(_) => dial(create_socket(true).await?, ipv6).await?,
    };
    set_tcp_options(&server)?;
    Ok(server)
}

async fn dial(socket: OwnedFd, address: SocketAddr) -> io::Result<TcpStream> {
    with_deadline(Instant::now() + DIAL_TIMEOUT, TcpSocket::from_std_stream(socket.into()).connect(address))
        .await
}
