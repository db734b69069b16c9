//! The engine's network namespace. It has no interface to the outside, so its rules are a convenience, not a boundary.
//!
//! Podman is root there, and creates its bridges as on a real machine. NAT rules send whatever is not for a container
//! to three sockets, which the session's proxy serves.

use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;

use airlock_base::{Context, IoError};

use crate::process::linux::network::{bring_up_loopback, route_everything_to_loopback};
use crate::process::monitor::{create_nonblocking_socket, serve_socket_request};

/// The address of the name server, and of `host.docker.internal`. It is in the range for benchmarks (RFC 2544).
pub const HOST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
/// These ports are above Linux's range of ephemeral ports.
const DNS_PORT: u16 = 61053;
const OUTBOUND_PORT: u16 = 61081;
const LOOPBACK_PORT: u16 = 61082;
/// Marks the daemon's connections to the engine's listeners, which are not redirected.
const FROM_SESSION_MARK: u32 = 1;

/// Returns the three sockets, in the order of `FromEngine::Network`. This process must be in the namespace.
pub fn set_up() -> Result<[OwnedFd; 3], IoError> {
    bring_up_loopback()?;
    route_everything_to_loopback()?;
    let operation = "listen in the containers' network";
    let listen = |port| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).context(operation);
    let dns = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, DNS_PORT)).context(operation)?;
    Ok([dns.into(), listen(OUTBOUND_PORT)?.into(), listen(LOOPBACK_PORT)?.into()])
}

/// The rules for `nft`. They run after Podman's own, which have already redirected the published ports.
pub fn rules() -> String {
    format!(
        "table ip airlock {{
            chain to_engine {{
                # Podman's name server listens on the addresses of its bridges.
                tcp dport != 53 redirect to :{LOOPBACK_PORT}
            }}
            chain to_outside {{
                udp dport 53 redirect to :{DNS_PORT}
                ip daddr {HOST_ADDRESS} meta l4proto tcp redirect to :{LOOPBACK_PORT}
                meta l4proto tcp redirect to :{OUTBOUND_PORT}
                drop
            }}
            chain from_bridges {{
                type nat hook prerouting priority 0
                iif lo return
                fib daddr type local goto to_engine
                fib daddr oif lo goto to_outside
            }}
            chain from_engine {{
                type nat hook output priority 0
                meta mark {FROM_SESSION_MARK} return
                fib daddr type local goto to_engine
                oif lo goto to_outside
            }}
        }}\n"
    )
}

/// Creates sockets for the daemon's connections to the engine's listeners, until the daemon closes `requests`.
pub fn serve_socket_requests(requests: &OwnedFd) {
    let create = |family| {
        let socket = create_nonblocking_socket(family)?;
        nix::sys::socket::setsockopt(&socket, nix::sys::socket::sockopt::Mark, &FROM_SESSION_MARK)?;
        Ok::<_, io::Error>(socket)
    };
    while serve_socket_request(requests, create).is_ok() {}
}
