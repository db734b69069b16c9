//! Unix sockets, for the broker: the sandbox may connect to those that it listens on, and those that rules name.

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

use super::caller::Caller;

/// Their files, by device and inode. Each is held open, so that no other gets its number.
#[derive(Default)]
pub struct OwnSockets(Mutex<BTreeMap<(u64, u64), OwnedFd>>);

impl OwnSockets {
    /// Abstract names are refused: they are the host's, whose clients would come to the sandbox.
    pub fn listen(&self, socket: &OwnedFd, backlog: i32, caller: &Caller) -> io::Result<()> {
        let address = SocketAddrUnix::try_from(getsockname(socket)?)?;
        let file = caller.locate(address.path_bytes().ok_or(Errno::ACCESS)?)?;
        let is_new = !sockopt::socket_acceptconn(socket)?;
        listen(socket, backlog)?;
        if !is_new {
            return Ok(());
        }
        // The caller may have put a socket of the host's at that name. Who listens there shows in a connection.
        let trial = socket_with(
            AddressFamily::UNIX,
            sockopt::socket_type(socket)?,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
            None,
        )?;
        connect(&trial, &SocketAddrUnix::new(by_number(&file))?)?;
        if getsockopt(&trial, PeerCredentials)?.pid() != rustix::process::getpid().as_raw_pid() {
            return Err(Errno::ACCESS.into());
        }
        if poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&Timespec::default()))? > 0 {
            accept_with(socket, SocketFlags::CLOEXEC)?;
        }
        let mut files = self.files();
        files.retain(|_, file| fstat(file).is_ok_and(|found| found.st_nlink > 0));
        files.insert(identity(&file)?, file);
        Ok(())
    }

    pub fn connect(
        &self,
        socket: &OwnedFd,
        address: &[u8],
        caller: &Caller,
        granted: &[AbsPath],
    ) -> io::Result<()> {
        let path = address.get(2..).ok_or(Errno::INVAL)?.split(|byte| *byte == 0).next();
        let file = caller.locate(path.filter(|path| !path.is_empty()).ok_or(Errno::CONNREFUSED)?)?;
        let real = std::fs::read_link(by_number(&file))?;
        // As for a socket that an earlier session has left, which a server then replaces.
        if !self.files().contains_key(&identity(&file)?) && !granted.iter().any(|path| **path == *real) {
            return Err(Errno::CONNREFUSED.into());
        }
        Ok(connect(socket, &SocketAddrUnix::new(by_number(&file))?)?)
    }

    fn files(&self) -> MutexGuard<'_, BTreeMap<(u64, u64), OwnedFd>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn identity(file: &OwnedFd) -> io::Result<(u64, u64)> {
    Ok(fstat(file).map(|found| (found.st_dev, found.st_ino))?)
}

fn by_number(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
