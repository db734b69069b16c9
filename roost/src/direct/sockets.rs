//! The UDP sockets of one direct connection: one socket for each IP address of this machine.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::task::Poll;

use futures_util::future::{join_all, select_ok};
use nix::net::if_::InterfaceFlags;
use str0m::Candidate;
use tokio::io::ReadBuf;
use tokio::net::UdpSocket;
use tracing::warn;

use super::stun;

pub const MAX_SOCKETS: usize = 16;

pub struct Sockets(Vec<BoundSocket>);

struct BoundSocket {
    address: SocketAddr,
    socket: UdpSocket,
}

/// Describes a received packet, whose content is in the caller's buffer.
pub struct Datagram {
    pub len: usize,
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

impl Sockets {
    /// Uses loopback addresses only if the machine has no other address.
    pub async fn bind() -> io::Result<Self> {
        let mut sockets = Vec::new();
        for ip in interface_addresses()? {
            // Binding fails for a tentative IPv6 address, and ICE rejects a link-local address. Both are skipped.
            let Ok(socket) = UdpSocket::bind((ip, 0)).await else { continue };
            let address = socket.local_addr()?;
            if Candidate::host(address, "udp").is_ok() {
                sockets.push(BoundSocket { address, socket });
            }
        }
        if sockets.iter().any(|bound| !bound.address.ip().is_loopback()) {
            sockets.retain(|bound| !bound.address.ip().is_loopback());
        }
        sockets.truncate(MAX_SOCKETS);
        Ok(Self(sockets))
    }

    pub fn local_addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.0.iter().map(|bound| bound.address)
    }

    /// Returns the sockets' addresses as seen from outside a NAT. For each socket, the first server to respond counts.
    pub async fn public_addresses(&self, stun_servers: &[String]) -> Vec<SocketAddr> {
        if stun_servers.is_empty() {
            return Vec::new();
        }
        let queries = self.0.iter().map(|bound| {
            select_ok(stun_servers.iter().map(move |server| Box::pin(stun::query(&bound.socket, server))))
        });
        let addresses: Vec<_> =
            join_all(queries).await.into_iter().flatten().map(|(address, _)| address).collect();
        if addresses.is_empty() {
            let servers = stun_servers.join(", ");
            warn!("no STUN server answers ({servers}), so no direct connection will pass a NAT");
        }
        addresses
    }

    /// Ignores errors, because ICE tries address pairs that have no route, and retransmits lost packets.
    pub async fn send(&self, source: SocketAddr, destination: SocketAddr, packet: &[u8]) {
        if let Some(bound) = self.0.iter().find(|bound| bound.address == source) {
            bound.socket.send_to(packet, destination).await.ok();
        }
    }

    /// Waits for a packet on any of the sockets.
    pub async fn receive(&self, buffer: &mut [u8]) -> io::Result<Datagram> {
        poll_fn(|context| {
            let mut buffer = ReadBuf::new(buffer);
            for bound in &self.0 {
                if let Poll::Ready(source) = bound.socket.poll_recv_from(context, &mut buffer)? {
                    let len = buffer.filled().len();
                    return Poll::Ready(Ok(Datagram { len, source, destination: bound.address }));
                }
            }
            Poll::Pending
        })
        .await
    }
}

/// Returns the IP addresses of the network interfaces that are up.
fn interface_addresses() -> io::Result<Vec<IpAddr>> {
    let mut addresses = Vec::new();
    for interface in nix::ifaddrs::getifaddrs()? {
        let Some(address) = interface.address else { continue };
        if !interface.flags.contains(InterfaceFlags::IFF_UP) {
            continue;
        }
        if let Some(v4) = address.as_sockaddr_in() {
            addresses.push(IpAddr::V4(v4.ip()));
        } else if let Some(v6) = address.as_sockaddr_in6() {
            addresses.push(IpAddr::V6(v6.ip()));
        }
    }
    Ok(addresses)
}
