//! The command's standard streams. Pipes and files are passed on; a terminal never is.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use airlock_base::Context;
use rustix::fs::{FileType, Mode, OFlags, SeekFrom, fstat, seek};
use rustix::net::{AddressFamily, SocketType};
use rustix::pty::{grantpt, unlockpt};
use rustix::termios::{OptionalActions, isatty, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};

use crate::launch::SetupError;

pub const NAMES: [&str; 3] = ["standard input", "standard output", "standard error"];

pub struct Stdio {
    pub streams: [OwnedFd; 3],
    pub kept: Kept,
    /// Not streams, but they come with those: each cgroup's `cgroup.procs`.
    pub groups: Vec<OwnedFd>,
}

/// What PID 1 holds on to while the command runs.
#[derive(Default)]
pub struct Kept {
    /// The sandbox's side of the pty.
    pub terminal: Option<OwnedFd>,
    /// Each reopened file, with the launcher's descriptor for it.
    pub reopened: Vec<(OwnedFd, OwnedFd)>,
}

impl Stdio {
    pub fn new(mut fds: Vec<OwnedFd>) -> Result<Self, SetupError> {
        let groups = fds.split_off(NAMES.len().min(fds.len()));
        let streams: [OwnedFd; 3] =
            fds.try_into().map_err(|_| SetupError::new("take over stdio", "three descriptors are needed"))?;
        for (stream, name) in streams.iter().zip(NAMES) {
            if let Some(danger) = way_out(stream.as_fd()).context(format_args!("inspect {name}"))? {
                let error = SetupError::new(format!("pass on {name}"), format_args!("it is {danger}"));
                return Err(error.advise("that would lead out of the sandbox, so use a file or a pipe"));
            }
        }
        Ok(Self { streams, groups, kept: Kept::default() })
    }

    /// Replaces the launcher's terminal with a new pty, and returns its master.
    pub fn open_terminal(&mut self) -> Result<Option<OwnedFd>, SetupError> {
        let Some(outer) = self.streams.iter().find(|stream| isatty(stream)) else { return Ok(None) };
        let (master, slave) = pty_like(outer.as_fd()).context("open a pty in the sandbox")?;
        for stream in self.streams.iter_mut().filter(|stream| isatty(stream)) {
            *stream = slave.try_clone().context("duplicate the pty")?;
        }
        self.kept.terminal = Some(slave);
        Ok(Some(master))
    }

    pub fn copies(&self) -> io::Result<([OwnedFd; 3], Option<OwnedFd>)> {
        let [input, output, error] = self.streams.each_ref().map(OwnedFd::try_clone);
        Ok(([input?, output?, error?], self.kept.terminal.as_ref().map(OwnedFd::try_clone).transpose()?))
    }

    /// Closes PID 1's copies, so that the other end of a pipe sees the command close it.
    pub fn release(self) -> Kept {
        self.kept
    }
}

impl Kept {
    /// Leaves each reopened file's position where the command left it, as if it had been shared.
    pub fn hand_back_positions(&self) -> io::Result<()> {
        self.reopened.iter().try_for_each(|(inner, outer)| copy_position(inner.as_fd(), outer.as_fd()))
    }
}

fn way_out(stream: BorrowedFd<'_>) -> io::Result<Option<&'static str>> {
    Ok(match FileType::from_raw_mode(fstat(stream)?.st_mode) {
        FileType::Directory => Some("a folder"),
        #[cfg(target_os = "linux")]
        _ if rustix::fs::fcntl_getfl(stream)?.contains(OFlags::PATH) => Some("a path descriptor"),
        // It could be disconnected and connected again, in the host's network.
        FileType::Socket if rustix::net::getsockname(stream)?.address_family() != AddressFamily::UNIX => {
            Some("a network socket")
        }
        // It could be given any address with each message.
        FileType::Socket if rustix::net::sockopt::socket_type(stream)? == SocketType::DGRAM => {
            Some("a datagram socket")
        }
        _ => None,
    })
}

pub fn copy_position(from: BorrowedFd<'_>, to: BorrowedFd<'_>) -> io::Result<()> {
    match seek(from, SeekFrom::Current(0)) {
        Err(rustix::io::Errno::SPIPE) => Ok(()),
        position => Ok(seek(to, SeekFrom::Start(position?)).map(drop)?),
    }
}

/// A new pty's master and slave.
pub fn open_pty() -> io::Result<(OwnedFd, OwnedFd)> {
    let master =
        rustix::fs::open("/dev/ptmx", OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    grantpt(&master).and_then(|()| unlockpt(&master))?;
    let slave = crate::platform::this_process::open_far_side(&master)?;
    Ok((master, slave))
}

fn pty_like(outer: BorrowedFd<'_>) -> io::Result<(OwnedFd, OwnedFd)> {
    let (master, slave) = open_pty()?;
    tcsetattr(&slave, OptionalActions::Now, &tcgetattr(outer)?)?;
    tcsetwinsize(&slave, tcgetwinsize(outer)?)?;
    rustix::process::ioctl_tiocsctty(&slave)?;
    Ok((master, slave))
}
