//! Has the daemon forward each port on which the engine listens from the session's loopback.
//!
//! Podman listens on every published port, and a container with `--network host` listens in the engine's network
//! itself. seccomp passes each `listen` call here, so the session's port is open before the call returns, and a port
//! that is in use in the session fails the call. The kernel reports each closed socket.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;

use airlock_base::{framing, tcp_listeners};
use rustix::io::Errno;
use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::{AddressFamily, Shutdown, SocketFlags, SocketType, getsockname, socket_with};

use super::lock;
use crate::broker::CallingProcess;
use crate::containers::protocol::{PortRequest, PortResponse};
use crate::sys::linux::SeccompListener;

/// The groups `SKNLGRP_INET_TCP_DESTROY` and `SKNLGRP_INET6_TCP_DESTROY`, as bits.
const CLOSED_TCP_SOCKETS: u32 = 0b101;
/// Where a message of those groups has the socket's remote port: see `inet_diag_msg` in `sock_diag(7)`.
const REMOTE_PORT_OFFSET: usize = size_of::<libc::nlmsghdr>() + 6;

pub struct Ports {
    /// The connection to the daemon, and the ports that are forwarded.
    state: Mutex<(OwnedFd, BTreeSet<u16>)>,
    closed_sockets: OwnedFd,
    /// The inode number of the engine's network namespace.
    network: u64,
}

impl Ports {
    /// This process must be in the engine's network namespace.
    pub fn new(daemon: OwnedFd) -> io::Result<Self> {
        let closed_sockets = socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            Some(netlink::SOCK_DIAG),
        )?;
        rustix::net::bind(&closed_sockets, &SocketAddrNetlink::new(0, CLOSED_TCP_SOCKETS))?;
        Ok(Self {
            state: Mutex::new((daemon, BTreeSet::new())),
            closed_sockets,
            network: network_of("self")?,
        })
    }

    pub fn serve_listen_calls(&self, calls: &SeccompListener) -> io::Result<Infallible> {
        loop {
            let call = match calls.receive() {
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => continue,
                call => call?,
            };
            let [fd, backlog, ..] = call.data.args.map(|argument| argument as i32);
            let responded = match self.socket_to_forward(call.pid, fd) {
                Some(socket) => {
                    let result = self.listen(socket, backlog);
                    calls.respond(call.id, result.map(|()| 0).map_err(Errno::raw_os_error))
                }
                None => calls.continue_in_kernel(call.id),
            };
            // A response fails only if the caller has been killed.
            responded.ok();
        }
    }

    pub fn follow_closed_sockets(&self) -> io::Result<Infallible> {
        loop {
            let mut message = [0; REMOTE_PORT_OFFSET + 2];
            match rustix::io::read(&self.closed_sockets, &mut message) {
                // A listener has no remote port. After an overflow, a listener's message may have been lost.
                Ok(_) if message[REMOTE_PORT_OFFSET..] != [0, 0] => continue,
                Ok(_) | Err(Errno::NOBUFS | Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            let (daemon, forwarded) = &mut *lock(&self.state);
            if forwarded.is_empty() {
                continue;
            }
            let listening: BTreeSet<u16> = tcp_listeners()?.iter().map(|listener| listener.port).collect();
            for port in forwarded.extract_if(.., |port| !listening.contains(port)) {
                // The daemon has closed the connection if the session has lost its network, and with it the port.
                framing::send(&*daemon, &PortRequest::Close(port), &[]).ok();
            }
        }
    }

    /// The caller's socket `fd`, if a client on the engine's loopback could connect to it.
    fn socket_to_forward(&self, thread_id: u32, fd: i32) -> Option<OwnedFd> {
        network_of(&thread_id.to_string()).ok().filter(|network| *network == self.network)?;
        let socket = CallingProcess { thread_id }.duplicate_fd(fd).ok()?;
        let address = local_address(&socket).ok()?.ip().to_canonical();
        (address.is_unspecified() || address.is_loopback()).then_some(socket)
    }

    fn listen(&self, socket: OwnedFd, backlog: i32) -> Result<(), Errno> {
        let (daemon, forwarded) = &mut *lock(&self.state);
        rustix::net::listen(&socket, backlog)?;
        let port = local_address(&socket)?.port();
        if forwarded.contains(&port) {
            return Ok(());
        }
        let response =
            framing::send(&*daemon, &PortRequest::Open(port), &[]).and_then(|()| framing::receive(&*daemon));
        let refuse = |errno| rustix::net::shutdown(&socket, Shutdown::Both).and(Err(errno));
        match response {
            Ok((PortResponse::Opened, _)) => _ = forwarded.insert(port),
            Ok((PortResponse::Unavailable, _)) => return refuse(Errno::ADDRINUSE),
            Ok((PortResponse::TooMany, _)) => return refuse(Errno::MFILE),
            // The session has lost its network, so the port stays within the engine.
            Err(_) => {}
        }
        Ok(())
    }
}

fn local_address(socket: &OwnedFd) -> Result<SocketAddr, Errno> {
    getsockname(socket)?.try_into()
}

fn network_of(process: &str) -> io::Result<u64> {
    Ok(std::fs::metadata(format!("/proc/{process}/ns/net"))?.ino())
}
