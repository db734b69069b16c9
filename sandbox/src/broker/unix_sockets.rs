//! Performs `listen` and `connect` on Unix sockets. A sandbox may connect to the sockets on which it listens itself,
//! and to the sockets that a rule grants.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

use airlock_base::AbsPath;
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::fstat;
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, SocketAddrUnix, SocketFlags, accept_with, connect, getsockname, listen, socket_with,
    sockopt,
};

use super::caller::CallingProcess;

/// The device and inode numbers of a file.
type FileId = (u64, u64);

/// The Unix sockets on which the sandbox listens.
#[derive(Default)]
pub struct UnixSockets {
    /// Each socket file is held open, so that its inode number cannot be reused.
    files: Mutex<BTreeMap<FileId, OwnedFd>>,
}

impl UnixSockets {
    /// Abstract addresses are denied. They are shared with the host, so the host's clients could reach the sandbox.
    pub fn listen(&self, socket: &OwnedFd, backlog: i32, caller: &CallingProcess) -> io::Result<()> {
        let address = SocketAddrUnix::try_from(getsockname(socket)?)?;
        let file = caller.open_path(address.path_bytes().ok_or(Errno::ACCESS)?)?;
        let was_listening = sockopt::socket_acceptconn(socket)?;
        listen(socket, backlog)?;
        if was_listening {
            return Ok(());
        }
        check_file_leads_to_broker(&file, socket)?;
        let mut files = self.lock_files();
        files.retain(|_, file| fstat(file).is_ok_and(|stat| stat.st_nlink > 0));
        files.insert(file_id(&file)?, file);
        Ok(())
    }

    /// `address` is the caller's `sockaddr_un`, and `granted` lists the host sockets that rules grant.
    pub fn connect(
        &self,
        socket: &OwnedFd,
        address: &[u8],
        caller: &CallingProcess,
        granted: &[AbsPath],
    ) -> io::Result<()> {
        // The path follows two bytes for the address family. For an abstract address, the path is empty.
        let path = address.get(2..).ok_or(Errno::INVAL)?.split(|byte| *byte == 0).next();
        let file = caller.open_path(path.filter(|path| !path.is_empty()).ok_or(Errno::CONNREFUSED)?)?;
        let resolved_path = std::fs::read_link(proc_fd_path(&file))?;
        let is_sandbox_socket = self.lock_files().contains_key(&file_id(&file)?);
        if !is_sandbox_socket && !granted.iter().any(|path| **path == *resolved_path) {
            // This is the error for a stale socket, so a server replaces a socket that an earlier session has left.
            return Err(Errno::CONNREFUSED.into());
        }
        Ok(connect(socket, &SocketAddrUnix::new(proc_fd_path(&file))?)?)
    }

    fn lock_files(&self) -> MutexGuard<'_, BTreeMap<FileId, OwnedFd>> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The caller may have put a host socket at the path to which `socket` is bound. So the broker connects to `file`, and
/// checks that the process which called `listen` there is the broker itself.
fn check_file_leads_to_broker(file: &OwnedFd, socket: &OwnedFd) -> io::Result<()> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let test_client = socket_with(AddressFamily::UNIX, sockopt::socket_type(socket)?, flags, None)?;
    connect(&test_client, &SocketAddrUnix::new(proc_fd_path(file))?)?;
    if getsockopt(&test_client, PeerCredentials)?.pid() != rustix::process::getpid().as_raw_pid() {
        return Err(Errno::ACCESS.into());
    }
    // The test connection is removed from the queue, so that the sandbox's server does not see it.
    if poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&Timespec::default()))? > 0 {
        accept_with(socket, SocketFlags::CLOEXEC)?;
    }
    Ok(())
}

fn file_id(file: &OwnedFd) -> io::Result<FileId> {
    let stat = fstat(file)?;
    Ok((stat.st_dev, stat.st_ino))
}

fn proc_fd_path(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
