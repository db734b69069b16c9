//! The front ends for a session's containers, which have a network of their own.
//!
//! NAT rules there redirect each connection to one of two listeners, and the kernel remembers the address that the
//! client dialled. The session's rules then apply as they do to the session's own programs.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytes::Bytes;
use ipnet::Ipv4Net;
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;

use super::published::connect_to_loopback;
use crate::egress::NetworkIo;
use crate::name_server::NameServer;
use crate::rules::MAX_TUNNELS;
use crate::server::owner::Owner;
use crate::server::proxy::{Proxy, reset_on_close};

/// The addresses that containers get for names. Each container has its own loopback, so the session's addresses are of
/// no use there. These are in the range for benchmarks (RFC 2544).
const NAME_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 16);

/// The sockets in the containers' network.
pub struct ContainerSockets {
    /// Receives every DNS query.
    pub dns: UdpSocket,
    /// Receives every connection to another machine.
    pub outbound: TcpListener,
    /// Receives every connection that is meant for the session's loopback.
    pub loopback: TcpListener,
}

impl<N: NetworkIo, O: Owner> Proxy<N, O> {
    /// Serves the queries and the connections that leave the containers' network.
    pub async fn serve_containers(self: Arc<Self>, sockets: ContainerSockets) -> io::Result<()> {
        let names = Arc::new(Mutex::new(NameServer::with_range(NAME_RANGE)));
        let serve_outbound = |proxy: Arc<Self>, client| proxy.serve_container_client(client, names.clone());
        // A connection to the session's loopback may need one of the sandbox's own client slots too.
        let loopback_slots = Arc::new(Semaphore::new(MAX_TUNNELS));
        let serve_loopback = |proxy: Arc<Self>, client: TcpStream| async move {
            let port = dialled_address(&client)?.port();
            proxy.forward(client, port, |is_ipv6| proxy.dialer.owner.sandbox_socket(is_ipv6)).await
        };
        tokio::try_join!(
            self.answer_queries(&sockets.dns, &names),
            self.accept_loop(&sockets.outbound, &self.client_slots, serve_outbound),
            self.accept_loop(&sockets.loopback, &loopback_slots, serve_loopback),
        )
        .map(drop)
    }

    /// Forwards the clients of `listener`, which is in the session, to the same port in the containers' network.
    /// `create_socket` makes a socket there, for IPv6 if its argument says so.
    pub async fn serve_container_port<F: Future<Output = io::Result<OwnedFd>> + Send + 'static>(
        self: Arc<Self>,
        listener: TcpListener,
        create_socket: impl Fn(bool) -> F + Clone + Send + Sync + 'static,
    ) -> io::Result<()> {
        let port = listener.local_addr()?.port();
        let serve_client = |proxy: Arc<Self>, client| {
            let create_socket = create_socket.clone();
            async move { proxy.forward(client, port, create_socket).await }
        };
        self.accept_loop(&listener, &Arc::new(Semaphore::new(MAX_TUNNELS)), serve_client).await
    }

    async fn serve_container_client(
        self: Arc<Self>,
        client: TcpStream,
        names: Arc<Mutex<NameServer>>,
    ) -> io::Result<()> {
        match self.open_dialled(dialled_address(&client)?, &names).await {
            Some(destination) => self.serve_destination(client, Bytes::new(), destination).await,
            None => reset_on_close(&client),
        }
    }

    /// Both ends are the session's own, so there is no decision to record.
    async fn forward<F: Future<Output = io::Result<OwnedFd>>>(
        &self,
        mut client: TcpStream,
        port: u16,
        create_socket: impl Fn(bool) -> F,
    ) -> io::Result<()> {
        // This slot is for the server's end.
        let Some(_fds) = self.dialer.fd_share.try_acquire() else { return reset_on_close(&client) };
        let relayed = match connect_to_loopback(port, create_socket).await {
            Ok(mut server) => self.relay.run(&mut client, &mut server).await,
            Err(error) => Err(error),
        };
        relayed.or_else(|_| reset_on_close(&client))
    }
}

fn dialled_address(client: &TcpStream) -> io::Result<SocketAddrV4> {
    SockRef::from(client).original_dst_v4()?.as_socket_ipv4().ok_or(io::ErrorKind::InvalidData.into())
}
