//! The command's standard streams. Pipes and files are passed on; a terminal never is.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags, SeekFrom, fcntl_getfl, fstat, seek};
use rustix::net::{AddressFamily, SocketType};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt};
use rustix::termios::{OptionalActions, isatty, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};

use super::devices::NODES;
use crate::launch::{During, SetupError};

const NAMES: [&str; 3] = ["standard input", "standard output", "standard error"];

pub struct Stdio {
    streams: [OwnedFd; 3],
    kept: Kept,
    /// Not streams, but they come with those: each cgroup's `cgroup.procs`.
    pub groups: Vec<OwnedFd>,
}

/// What PID 1 holds on to while the command runs.
#[derive(Default)]
pub struct Kept {
    /// The sandbox's side of the pty.
    pub terminal: Option<OwnedFd>,
    /// Each reopened file, with the launcher's descriptor for it.
    reopened: Vec<(OwnedFd, OwnedFd)>,
}

impl Stdio {
    pub fn new(mut fds: Vec<OwnedFd>) -> Result<Self, SetupError> {
        let groups = fds.split_off(NAMES.len().min(fds.len()));
        let streams: [OwnedFd; 3] =
            fds.try_into().map_err(|_| SetupError::new("take over stdio", "three descriptors are needed"))?;
        for (stream, name) in streams.iter().zip(NAMES) {
            if let Some(danger) = way_out(stream.as_fd()).during(format_args!("inspect {name}"))? {
                let error = SetupError::new(format!("pass on {name}"), format_args!("it is {danger}"));
                return Err(error.advise("that would lead out of the sandbox, so use a file or a pipe"));
            }
        }
        Ok(Self { streams, groups, kept: Kept::default() })
    }

    /// A descriptor from the launcher lies on the host's writable mount, where `/proc/self/fd` or
    /// `fchmod` could change a file that was given for reading only. Opened again now that the host's
    /// tree is read-only here, it cannot. A file that was deleted, or that this user cannot open, is
    /// passed on as it is, and Landlock refuses to reopen it for writing.
    pub fn reopen_read_only(&mut self) -> Result<(), SetupError> {
        for (stream, name) in self.streams.iter_mut().zip(NAMES) {
            if let Some(twin) =
                read_only_twin(stream.as_fd()).during(format_args!("reopen {name} read-only"))?
            {
                let copy = twin.try_clone().during(format_args!("duplicate {name}"))?;
                self.kept.reopened.push((copy, std::mem::replace(stream, twin)));
            }
        }
        Ok(())
    }

    /// The same for devices, once the sandbox has its own `/dev`. Root owns the host's `/dev/null`.
    pub fn reopen_devices(&mut self) -> Result<(), SetupError> {
        for (stream, name) in self.streams.iter_mut().zip(NAMES).filter(|(stream, _)| !isatty(stream)) {
            let device = fstat(&stream).during(format_args!("inspect {name}"))?;
            let kind = FileType::from_raw_mode(device.st_mode);
            if !matches!(kind, FileType::CharacterDevice | FileType::BlockDevice)
                || device.st_uid != rustix::process::geteuid().as_raw()
            {
                continue;
            }
            let is_same =
                |path: &String| rustix::fs::stat(path).is_ok_and(|own| own.st_rdev == device.st_rdev);
            let own = NODES
                .iter()
                .map(|node| format!("/dev/{node}"))
                .find(is_same)
                .filter(|_| kind == FileType::CharacterDevice);
            let own = own.ok_or_else(|| {
                SetupError::new(
                    format!("pass on {name}"),
                    "it is a device whose mode the sandbox could change",
                )
                .advise("pipe it through cat")
            })?;
            let reopened = fcntl_getfl(&stream).and_then(|flags| {
                rustix::fs::open(own, flags & OFlags::RWMODE | OFlags::CLOEXEC, Mode::empty())
            });
            *stream = reopened.during(format_args!("reopen {name}"))?;
        }
        Ok(())
    }

    /// Replaces the launcher's terminal with a new pty, and returns its master.
    pub fn open_terminal(&mut self) -> Result<Option<OwnedFd>, SetupError> {
        let Some(outer) = self.streams.iter().find(|stream| isatty(stream)) else { return Ok(None) };
        let (master, slave) = pty_like(outer.as_fd()).during("open a pty in the sandbox")?;
        for stream in self.streams.iter_mut().filter(|stream| isatty(stream)) {
            *stream = slave.try_clone().during("duplicate the pty")?;
        }
        self.kept.terminal = Some(slave);
        Ok(Some(master))
    }

    pub fn streams(&self) -> impl Iterator<Item = &OwnedFd> {
        self.streams.iter()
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
        _ if fcntl_getfl(stream)?.contains(OFlags::PATH) => Some("a path descriptor"),
        // It could be disconnected and connected again, in the host's network.
        FileType::Socket if rustix::net::sockopt::socket_domain(stream)? != AddressFamily::UNIX => {
            Some("a network socket")
        }
        // It could be given any address with each message.
        FileType::Socket if rustix::net::sockopt::socket_type(stream)? == SocketType::DGRAM => {
            Some("a datagram socket")
        }
        _ => None,
    })
}

fn read_only_twin(stream: BorrowedFd<'_>) -> io::Result<Option<OwnedFd>> {
    let file = fstat(stream)?;
    let has_name = matches!(FileType::from_raw_mode(file.st_mode), FileType::RegularFile | FileType::Fifo);
    if !has_name || fcntl_getfl(stream)? & OFlags::RWMODE != OFlags::RDONLY {
        return Ok(None);
    }
    let path = std::fs::read_link(format!("/proc/self/fd/{}", stream.as_raw_fd()))?;
    if !path.is_absolute() {
        return Ok(None);
    }
    let Ok(twin) = rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
    else {
        return Ok(None);
    };
    let found = fstat(&twin)?;
    if (found.st_dev, found.st_ino) != (file.st_dev, file.st_ino) {
        return Ok(None);
    }
    rustix::fs::fcntl_setfl(&twin, OFlags::empty())?;
    copy_position(stream, twin.as_fd())?;
    Ok(Some(twin))
}

fn copy_position(from: BorrowedFd<'_>, to: BorrowedFd<'_>) -> io::Result<()> {
    match seek(from, SeekFrom::Current(0)) {
        Err(rustix::io::Errno::SPIPE) => Ok(()),
        position => Ok(seek(to, SeekFrom::Start(position?)).map(drop)?),
    }
}

fn pty_like(outer: BorrowedFd<'_>) -> io::Result<(OwnedFd, OwnedFd)> {
    let master =
        rustix::fs::open("/dev/ptmx", OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    unlockpt(&master)?;
    let slave = ioctl_tiocgptpeer(&master, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    tcsetattr(&slave, OptionalActions::Now, &tcgetattr(outer)?)?;
    tcsetwinsize(&slave, tcgetwinsize(outer)?)?;
    rustix::process::ioctl_tiocsctty(&slave)?;
    Ok((master, slave))
}
