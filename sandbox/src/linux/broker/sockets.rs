//! Connects and listens for a sandbox that shares the host's network.
//!
//! Landlock cannot tell one address from another, and seccomp cannot read one. So these calls wait for the keeper,
//! which copies the address, judges the copy, and makes the call itself. None is ever let through to the kernel, where
//! the caller could have changed its arguments meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

use airlock_base::{AbsPath, Context};
use nix::sys::socket::sockopt::BindToDevice;
use rustix::fs::fstat;
use rustix::io::Errno;
use rustix::net::{AddressFamily, connect, sockopt};
use rustix::process::Pid;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer};

use super::caller::Caller;
use super::unix::OwnSockets;
use crate::launch::{Part, Parts, SetupError};
use crate::sys::Listener;

/// What may be connected to, besides the proxy and servers inside.
pub struct Rules {
    /// Each local port, with the port on which the daemon serves it.
    pub ports: BTreeMap<u16, u16>,
    /// Unix sockets of the host's.
    pub sockets: Vec<AbsPath>,
}

pub struct Sockets {
    rules: Rules,
    /// The inodes of the daemon's listeners for this sandbox, and of those inside.
    listeners: Mutex<BTreeSet<u64>>,
    own_sockets: OwnSockets,
}

impl Sockets {
    pub fn new(rules: Rules, parts: &Parts) -> io::Result<Self> {
        let ports = parts.iter().filter(|(part, _)| matches!(part, Part::Proxy | Part::LocalPort(_)));
        let listeners = ports.map(|(_, socket)| Ok(fstat(socket)?.st_ino)).collect::<io::Result<_>>()?;
        Ok(Self { rules, listeners: Mutex::new(listeners), own_sockets: OwnSockets::default() })
    }

    /// Fails unless this process can reach into `command`.
    pub fn check_reach(command: Pid) -> Result<(), SetupError> {
        let command = Caller(command.as_raw_pid() as u32);
        let advice = "a container needs `--cap-add SYS_PTRACE`, and kernel.yama.ptrace_scope must be under 2";
        let reached = command.descriptor(0).and_then(|_| command.memory());
        reached
            .map(drop)
            .context("reach the command's sockets (pidfd_getfd)")
            .map_err(|error| SetupError::from(error).advise(advice))
    }

    pub(super) fn perform(&self, call: &libc::seccomp_notif, calls: &Listener) -> io::Result<i64> {
        let (caller, [number, second, third, ..]) = (Caller(call.pid), call.data.args);
        let fd = caller.descriptor(number as i32)?;
        calls.check(call.id)?;
        let is_unix = || sockopt::socket_domain(&fd).map(|family| family == AddressFamily::UNIX);
        match libc::c_long::from(call.data.nr) {
            libc::SYS_listen if is_unix()? => {
                self.own_sockets.listen(&fd, second as i32, &caller).map(|()| 0)
            }
            libc::SYS_listen => self.listen(&fd, second as i32).map(|()| 0),
            libc::SYS_connect => {
                let address = caller.address(second, third as u32)?;
                if is_unix()? {
                    self.own_sockets.connect(&fd, &address, &caller, &self.rules.sockets)
                } else {
                    self.connect_port(&fd, &address)
                }
                .map(|()| 0)
            }
            // The other side of a pty that it has made. By name it could open your other terminals too.
            _ => {
                let flags =
                    OpenptFlags::from_bits_retain(third as u32) | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
                calls.give(
                    call.id,
                    ioctl_tiocgptpeer(&fd, flags)?.as_fd(),
                    third as i32 & libc::O_CLOEXEC != 0,
                )
            }
        }
    }

    fn listen(&self, socket: &OwnedFd, backlog: i32) -> io::Result<()> {
        keep_to_loopback(socket)?;
        let port = SocketAddr::try_from(rustix::net::getsockname(socket)?)?.port();
        let (mut noted, open) = (self.noted(), host_listeners()?);
        // With SO_REUSEPORT it would get some of the connections to a server of the host's.
        if open.iter().any(|(taken, inode)| *taken == port && !noted.contains(inode)) {
            return Err(Errno::ADDRINUSE.into());
        }
        noted.retain(|inode| open.iter().any(|(_, listening)| listening == inode));
        noted.insert(fstat(socket)?.st_ino);
        Ok(rustix::net::listen(socket, backlog)?)
    }

    fn connect_port(&self, socket: &OwnedFd, address: &[u8]) -> io::Result<()> {
        let mut address = internet_address(address).ok_or(Errno::AFNOSUPPORT)?;
        if !address.ip().to_canonical().is_loopback() && !address.ip().is_unspecified() {
            return Err(Errno::NETUNREACH.into());
        }
        if let Some(port) = self.rules.ports.get(&address.port()) {
            let own = if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                IpAddr::V6(Ipv4Addr::LOCALHOST.to_ipv6_mapped())
            };
            address = SocketAddr::new(own, *port);
        }
        let there: BTreeSet<u64> = host_listeners()?
            .into_iter()
            .filter(|(port, _)| *port == address.port())
            .map(|(_, inode)| inode)
            .collect();
        if there.is_empty() || !there.is_subset(&self.noted()) {
            return Err(Errno::CONNREFUSED.into());
        }
        keep_to_loopback(socket)?;
        Ok(connect(socket, &address)?)
    }

    fn noted(&self) -> MutexGuard<'_, BTreeSet<u64>> {
        self.listeners.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Only a privileged process can undo this. So one that listens on every address is still out of the network's reach.
fn keep_to_loopback(socket: &OwnedFd) -> io::Result<()> {
    if nix::sys::socket::getsockopt(socket, BindToDevice)? != "lo" {
        nix::sys::socket::setsockopt(socket, BindToDevice, &OsString::from("lo"))?;
    }
    Ok(())
}

fn internet_address(bytes: &[u8]) -> Option<SocketAddr> {
    let ([family @ .., high, low], rest) = bytes.split_first_chunk::<4>()?;
    let address = match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some(SocketAddr::new(address, u16::from_be_bytes([*high, *low])))
}

/// The port and the inode of each TCP listener. They come first in their tables.
fn host_listeners() -> io::Result<Vec<(u16, u64)>> {
    const LISTENING: &str = "0A";
    let mut found = Vec::new();
    for table in ["/proc/self/net/tcp", "/proc/self/net/tcp6"] {
        let table = match File::open(table) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            opened => opened?,
        };
        for line in BufReader::new(table).lines().skip(1) {
            let line = line?;
            let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] =
                line.split_whitespace().collect::<Vec<_>>()[..]
            else {
                break;
            };
            let port = local.rsplit(':').next().and_then(|port| u16::from_str_radix(port, 16).ok());
            found.push(port.zip(inode.parse().ok()).ok_or(ErrorKind::InvalidData)?);
        }
    }
    Ok(found)
}
