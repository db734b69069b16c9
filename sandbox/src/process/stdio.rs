//! The command's standard streams. Pipes and files are passed to the command, but a terminal is replaced by a new pty.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{fmt, io};

use airlock_base::{Context, IoError};
use rustix::fs::{FileType, Mode, OFlags, SeekFrom, fstat, seek};
use rustix::net::{AddressFamily, SocketType};
use rustix::pty::{grantpt, unlockpt};
use rustix::termios::{OptionalActions, isatty, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};

use crate::error::SetupError;
use crate::launch::{BrokerFds, BrokerStart, Command};
use crate::sys::os::this_process;

pub const STREAM_NAMES: [&str; 3] = ["standard input", "standard output", "standard error"];

/// The descriptors that come with a command.
pub struct Stdio {
    pub streams: [OwnedFd; 3],
    pub retained: RetainedFds,
    /// The list of members of each cgroup that the command joins.
    pub cgroups: Vec<OwnedFd>,
    /// What the write broker needs, if the sandbox has one.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has a write broker"))]
    pub broker: Option<(BrokerStart, BrokerFds)>,
}

/// The descriptors that the first process keeps open while the command runs.
#[derive(Default)]
pub struct RetainedFds {
    /// The slave side of the command's pty.
    pub terminal: Option<OwnedFd>,
    /// Each input file that was reopened: the command's descriptor, and the launcher's descriptor.
    pub reopened_files: Vec<(OwnedFd, OwnedFd)>,
}

impl Stdio {
    /// Takes the descriptors that came with `command`, and rejects any stream that would let the command escape.
    pub fn new(command: &Command, mut fds: Vec<OwnedFd>) -> Result<Self, SetupError> {
        let mut others = fds.split_off(STREAM_NAMES.len().min(fds.len())).into_iter();
        let broker = command
            .broker
            .and_then(|start| Some((start, BrokerFds { daemon: others.next()?, lock_file: others.next()? })));
        let cgroups = others.collect();
        let streams: [OwnedFd; 3] =
            fds.try_into().map_err(|_| SetupError::new("take over stdio", "three descriptors are needed"))?;
        for (stream, name) in streams.iter().zip(STREAM_NAMES) {
            if let Some(kind) =
                UnsafeStream::detect(stream.as_fd()).context(format_args!("inspect {name}"))?
            {
                return Err(SetupError::new(format!("pass on {name}"), format_args!("it is {kind}"))
                    .advise("that would lead out of the sandbox, so use a file or a pipe"));
            }
        }
        Ok(Self { streams, cgroups, broker, retained: RetainedFds::default() })
    }

    /// If any stream is a terminal, replaces each such stream with one new pty, and returns the pty's master side.
    pub fn replace_terminal(&mut self) -> Result<Option<OwnedFd>, IoError> {
        let Some(terminal) = self.streams.iter().find(|stream| isatty(stream)) else { return Ok(None) };
        let (master, slave) = open_controlling_pty(terminal.as_fd()).context("open a pty in the sandbox")?;
        for stream in self.streams.iter_mut().filter(|stream| isatty(stream)) {
            *stream = slave.try_clone().context("duplicate the pty")?;
        }
        self.retained.terminal = Some(slave);
        Ok(Some(master))
    }

    pub fn duplicate_streams(&self) -> io::Result<[OwnedFd; 3]> {
        let [input, output, error] = &self.streams;
        Ok([input.try_clone()?, output.try_clone()?, error.try_clone()?])
    }

    pub fn duplicate_terminal(&self) -> io::Result<Option<OwnedFd>> {
        self.retained.terminal.as_ref().map(OwnedFd::try_clone).transpose()
    }

    /// Closes this process's copies of the streams, so that the other end of a pipe notices when the command closes it.
    pub fn close_streams(self) -> RetainedFds {
        self.retained
    }
}

impl RetainedFds {
    /// Moves the launcher's offset in each reopened file to the command's offset, as if they had shared a descriptor.
    pub fn copy_offsets_to_launcher(&self) -> io::Result<()> {
        for (command_fd, launcher_fd) in &self.reopened_files {
            copy_offset(command_fd.as_fd(), launcher_fd.as_fd())?;
        }
        Ok(())
    }
}

/// The kinds of descriptor through which a command could reach something outside its sandbox.
enum UnsafeStream {
    Folder,
    #[cfg(target_os = "linux")]
    PathDescriptor,
    /// The command could disconnect the socket, and connect it to any address in the host's network.
    NetworkSocket,
    /// The command could send each message to any address.
    DatagramSocket,
}

impl UnsafeStream {
    fn detect(stream: BorrowedFd<'_>) -> io::Result<Option<Self>> {
        let file_type = FileType::from_raw_mode(fstat(stream)?.st_mode);
        if file_type == FileType::Directory {
            return Ok(Some(Self::Folder));
        }
        #[cfg(target_os = "linux")]
        if rustix::fs::fcntl_getfl(stream)?.contains(OFlags::PATH) {
            return Ok(Some(Self::PathDescriptor));
        }
        if file_type == FileType::Socket {
            if rustix::net::getsockname(stream)?.address_family() != AddressFamily::UNIX {
                return Ok(Some(Self::NetworkSocket));
            }
            if rustix::net::sockopt::socket_type(stream)? == SocketType::DGRAM {
                return Ok(Some(Self::DatagramSocket));
            }
        }
        Ok(None)
    }
}

impl fmt::Display for UnsafeStream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Folder => "a folder",
            #[cfg(target_os = "linux")]
            Self::PathDescriptor => "a path descriptor",
            Self::NetworkSocket => "a network socket",
            Self::DatagramSocket => "a datagram socket",
        })
    }
}

/// Sets the file offset of `to` to the offset of `from`. Does nothing for a pipe.
pub fn copy_offset(from: BorrowedFd<'_>, to: BorrowedFd<'_>) -> io::Result<()> {
    let offset = match seek(from, SeekFrom::Current(0)) {
        Err(rustix::io::Errno::SPIPE) => return Ok(()),
        result => result?,
    };
    seek(to, SeekFrom::Start(offset))?;
    Ok(())
}

/// Opens a new pty, and returns its master side and its slave side.
pub fn open_pty() -> io::Result<(OwnedFd, OwnedFd)> {
    let master =
        rustix::fs::open("/dev/ptmx", OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    grantpt(&master)?;
    unlockpt(&master)?;
    let slave = this_process::open_pty_slave(&master)?;
    Ok((master, slave))
}

/// Opens a pty with the settings and the size of `template`, and makes the pty this process's controlling terminal.
fn open_controlling_pty(template: BorrowedFd<'_>) -> io::Result<(OwnedFd, OwnedFd)> {
    let (master, slave) = open_pty()?;
    tcsetattr(&slave, OptionalActions::Now, &tcgetattr(template)?)?;
    tcsetwinsize(&slave, tcgetwinsize(template)?)?;
    rustix::process::ioctl_tiocsctty(&slave)?;
    Ok((master, slave))
}
