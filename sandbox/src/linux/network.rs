//! The sandbox's network: a loopback interface, no way out, and sockets that the daemon serves.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::AsFd;

use airlock_base::Context;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, ipproto, socket_with};

use crate::launch::{NAME_SERVERS, Part, Parts, SetupError};
use crate::sys;

pub fn raise_loopback() -> Result<(), SetupError> {
    let operation = "bring up the sandbox's loopback interface";
    let socket =
        socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None).context(operation)?;
    Ok(sys::raise_loopback(socket.as_fd()).context(operation)?)
}

/// A socket keeps the network namespace it was made in, so the daemon can accept on these from outside.
pub fn listen(addresses: &[SocketAddr]) -> Result<Parts, SetupError> {
    let mut parts = Parts::new();
    for (index, address) in addresses.iter().enumerate() {
        match TcpListener::bind(address) {
            // With IPv6 switched off nothing inside can dial `::1` either.
            Err(error)
                if address.is_ipv6()
                    && matches!(error.raw_os_error(), Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL)) => {}
            listener => {
                let part = if index == 0 { Part::Proxy } else { Part::LocalPort(address.port()) };
                parts.push((
                    part,
                    listener.context(format_args!("listen on {address} in the sandbox"))?.into(),
                ));
            }
        }
    }
    Ok(parts)
}

/// The sockets for programs that know no proxy. They take rights in the network's namespace.
pub fn privileged_sockets() -> Result<Parts, SetupError> {
    let raw = socket_with(AddressFamily::INET, SocketType::RAW, SocketFlags::CLOEXEC, Some(ipproto::TCP));
    let mut parts = vec![(Part::Raw, raw.context("open a raw socket in the sandbox")?)];
    for address in NAME_SERVERS {
        parts.push((
            Part::NameServer,
            UdpSocket::bind((address, 53)).context("serve names in the sandbox")?.into(),
        ));
    }
    Ok(parts)
}

/// Has packets for `ranges` go to the loopback interface as if they were for another machine. The kernel then
/// delivers them, but sends no reset where nothing listens, which gives the daemon time to answer.
pub fn catch(ranges: &[(Ipv4Addr, u8)]) -> io::Result<()> {
    const HEADER: usize = size_of::<libc::nlmsghdr>();
    /// The first interface of a new namespace.
    const LOOPBACK: u32 = 1;
    let netlink = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    for (start, length) in ranges {
        let kind = [libc::RT_TABLE_LOCAL, libc::RTPROT_BOOT, libc::RT_SCOPE_LINK, libc::RTN_UNICAST];
        let mut route = [[libc::AF_INET as u8, *length, 0, 0], kind, [0; 4]].concat();
        for (attribute, value) in [
            (libc::RTA_DST, start.octets()),
            (libc::RTA_OIF, LOOPBACK.to_ne_bytes()),
            (libc::RTA_PREFSRC, Ipv4Addr::LOCALHOST.octets()),
        ] {
            route.extend([&8u16.to_ne_bytes()[..], &attribute.to_ne_bytes(), &value].concat());
        }
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE | libc::NLM_F_REPLACE) as u16;
        let size = ((HEADER + route.len()) as u32).to_ne_bytes();
        let request = [&size[..], &libc::RTM_NEWROUTE.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &route];
        rustix::net::send(&netlink, &request.concat(), SendFlags::empty())?;
        let mut answer = [0; HEADER + 4];
        rustix::net::recv(&netlink, &mut answer, RecvFlags::empty())?;
        let [.., a, b, c, d] = answer;
        if let error @ ..0 = i32::from_ne_bytes([a, b, c, d]) {
            return Err(io::Error::from_raw_os_error(-error));
        }
    }
    Ok(())
}
