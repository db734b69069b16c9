//! Sets up a sandbox's network namespace: a loopback interface, no external route, and sockets that the daemon serves.
//!
//! A socket stays in the network namespace in which it was created, so the daemon can use these sockets from outside.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};

use airlock_base::{Context, IoError};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, ipproto, socket_with};

use crate::launch::{FdRole, NAME_SERVERS, SandboxFds};
use crate::sys;

const NETLINK_HEADER_SIZE: usize = size_of::<libc::nlmsghdr>();
/// The loopback interface is the first interface of a new network namespace.
const LOOPBACK_INDEX: u32 = 1;
const DNS_PORT: u16 = 53;

pub fn bring_up_loopback() -> Result<(), IoError> {
    let operation = "bring up the sandbox's loopback interface";
    let socket =
        socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None).context(operation)?;
    sys::linux::bring_up_loopback(socket.as_fd()).context(operation)
}

/// Opens a TCP listener on each of `addresses`. The first address is the proxy's.
pub fn open_listeners(addresses: &[SocketAddr]) -> Result<SandboxFds, IoError> {
    let mut listeners = SandboxFds::new();
    for (index, address) in addresses.iter().enumerate() {
        let listener = match TcpListener::bind(address) {
            // If IPv6 is disabled, no process in the sandbox can connect to `::1` either.
            Err(error) if address.is_ipv6() && is_family_unavailable(&error) => continue,
            result => result.context(format_args!("listen on {address} in the sandbox"))?,
        };
        let role = if index == 0 { FdRole::Proxy } else { FdRole::LocalPort(address.port()) };
        listeners.push((role, listener.into()));
    }
    Ok(listeners)
}

fn is_family_unavailable(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL))
}

/// Opens the raw socket and the DNS sockets, with which the daemon serves programs that ignore the proxy variables.
/// Requires capabilities in the network namespace.
pub fn open_privileged_sockets() -> Result<SandboxFds, IoError> {
    let raw_socket =
        socket_with(AddressFamily::INET, SocketType::RAW, SocketFlags::CLOEXEC, Some(ipproto::TCP))
            .context("open a raw socket in the sandbox")?;
    let mut sockets = vec![(FdRole::RawSocket, raw_socket)];
    for address in NAME_SERVERS {
        let socket = UdpSocket::bind((address, DNS_PORT)).context("serve DNS in the sandbox")?;
        sockets.push((FdRole::NameServer, socket.into()));
    }
    Ok(sockets)
}

/// Routes `ranges` to the loopback interface, as if they were the addresses of another machine. The kernel then
/// delivers their packets, but sends no reset for a port without a listener, which gives the daemon time to respond.
pub fn intercept_ranges(ranges: &[(Ipv4Addr, u8)]) -> Result<(), IoError> {
    add_loopback_routes(ranges, libc::RT_TABLE_LOCAL).context("add routes for the addresses of allowed hosts")
}

/// Adds a default route to the loopback interface. Any other route takes precedence.
pub fn route_everything_to_loopback() -> Result<(), IoError> {
    add_loopback_routes(&[(Ipv4Addr::UNSPECIFIED, 0)], libc::RT_TABLE_MAIN).context("add a default route")
}

fn add_loopback_routes(ranges: &[(Ipv4Addr, u8)], table: u8) -> io::Result<()> {
    let netlink = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    for &(network, prefix_length) in ranges {
        send_netlink_request(&netlink, &new_route_request(network, prefix_length, table))?;
    }
    Ok(())
}

/// An `RTM_NEWROUTE` message: see `rtnetlink(7)`.
fn new_route_request(network: Ipv4Addr, prefix_length: u8, table: u8) -> Vec<u8> {
    // struct rtmsg: the family, the prefix lengths of the destination and the source, and the type of service.
    let mut payload = vec![libc::AF_INET as u8, prefix_length, 0, 0];
    payload.extend([table, libc::RTPROT_BOOT, libc::RT_SCOPE_LINK, libc::RTN_UNICAST]);
    // The route has no flags.
    payload.extend(0u32.to_ne_bytes());
    for (attribute, value) in [
        (libc::RTA_DST, network.octets()),
        (libc::RTA_OIF, LOOPBACK_INDEX.to_ne_bytes()),
        (libc::RTA_PREFSRC, Ipv4Addr::LOCALHOST.octets()),
    ] {
        // struct rtattr: the length including this header, and the type.
        payload.extend(8u16.to_ne_bytes());
        payload.extend(attribute.to_ne_bytes());
        payload.extend(value);
    }

    // struct nlmsghdr: the length, the type, the flags, and then zeroes for the sequence number and the port id.
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE | libc::NLM_F_REPLACE) as u16;
    let mut message = Vec::from(((NETLINK_HEADER_SIZE + payload.len()) as u32).to_ne_bytes());
    message.extend(libc::RTM_NEWROUTE.to_ne_bytes());
    message.extend(flags.to_ne_bytes());
    message.extend([0u8; 8]);
    message.extend(payload);
    message
}

fn send_netlink_request(netlink: &OwnedFd, request: &[u8]) -> io::Result<()> {
    rustix::net::send(netlink, request, SendFlags::empty())?;
    // The acknowledgement is a header, followed by 0 or a negated `errno`.
    let mut acknowledgement = [0; NETLINK_HEADER_SIZE + 4];
    rustix::net::recv(netlink, &mut acknowledgement, RecvFlags::empty())?;
    let [.., byte0, byte1, byte2, byte3] = acknowledgement;
    let status = i32::from_ne_bytes([byte0, byte1, byte2, byte3]);
    if status < 0 { Err(io::Error::from_raw_os_error(-status)) } else { Ok(()) }
}
