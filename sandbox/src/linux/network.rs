//! The sandbox's network: a loopback interface, no route, and listeners that the daemon serves.

use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use crate::launch::{During, SetupError};
use crate::sys;

pub fn raise_loopback() -> Result<(), SetupError> {
    let operation = "bring up the sandbox's loopback interface";
    let socket =
        socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None).during(operation)?;
    sys::raise_loopback(socket.as_fd()).during(operation)
}

/// A socket keeps the network namespace it was made in, so the daemon can accept on these from outside.
pub fn listen(addresses: &[SocketAddr]) -> Result<(Vec<SocketAddr>, Vec<OwnedFd>), SetupError> {
    let mut bound = (Vec::new(), Vec::new());
    for address in addresses {
        match TcpListener::bind(address) {
            // With IPv6 switched off nothing inside can dial `::1` either.
            Err(error)
                if address.is_ipv6()
                    && matches!(error.raw_os_error(), Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL)) => {}
            listener => {
                bound.1.push(listener.during(format_args!("listen on {address} in the sandbox"))?.into());
                bound.0.push(*address);
            }
        }
    }
    Ok(bound)
}
