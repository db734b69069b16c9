//! The steps that every sandbox's first process takes, be it a PID 1 or a keeper.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use airlock_base::{Context, framing};
use rustix::net::{AddressFamily, SocketType};

use super::monitor::Monitor;
use crate::launch::{Part, Parts, Ready, SetupError, SocketWanted};
use crate::platform::this_process;
use crate::sys;

/// Tells the daemon how the launch went, and watches the command to its end. Returns an exit status.
pub fn report(daemon: &OwnedFd, launched: Result<(Monitor, Parts), SetupError>) -> i32 {
    let outcome = match launched {
        Ok((monitor, parts)) => {
            let (ready, fds): (Ready, Vec<OwnedFd>) = parts.into_iter().unzip();
            let borrowed: Vec<BorrowedFd<'_>> = fds.iter().map(AsFd::as_fd).collect();
            let sent = framing::send(daemon, &Ok::<_, SetupError>(ready), &borrowed);
            drop(fds);
            sent.and_then(|()| monitor.run(daemon))
        }
        Err(error) => framing::send(daemon, &Err::<Ready, _>(error), &[]),
    };
    i32::from(outcome.is_err())
}

/// From here on no other process of the user, inside or outside, can trace this one.
pub fn make_untraceable() -> Result<(), SetupError> {
    Ok(this_process::make_untraceable().context("make the sandbox's first process untraceable")?)
}

/// The helper's standard input is its line to the daemon, and its standard error is the daemon's log.
pub fn leave_helper(name: &CStr) -> Result<(), SetupError> {
    this_process::set_name(name).context("name the sandbox's first process")?;
    sys::reset_signals(&[libc::SIGPIPE, libc::SIGTTOU]);
    let close = || {
        let (closed, _) = io::pipe()?;
        rustix::stdio::dup2_stdin(&closed)?;
        rustix::stdio::dup2_stdout(&closed)?;
        io::Result::Ok(rustix::stdio::dup2_stderr(&closed)?)
    };
    close().context("close the helper's descriptors")?;
    Ok(rustix::process::setsid().map(drop).context("start a new session")?)
}

/// Adds the daemon's end of the line for [`SocketWanted`], and returns the other.
pub fn socket_line(parts: &mut Parts) -> Result<OwnedFd, SetupError> {
    let (ours, theirs) = UnixStream::pair().context("make a socket pair")?;
    parts.push((Part::SocketLine, theirs.into()));
    Ok(ours.into())
}

/// Answers one [`SocketWanted`].
pub fn hand_out_socket(daemon: &OwnedFd) -> io::Result<()> {
    let (SocketWanted { is_ipv6 }, _) = framing::receive(daemon)?;
    let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    // This process executes nothing more.
    let made = rustix::net::socket(family, SocketType::STREAM, None)
        .and_then(|socket| rustix::io::ioctl_fionbio(&socket, true).map(|()| socket));
    match made.context("make a socket in the sandbox") {
        Ok(socket) => framing::send(daemon, &Ok::<(), SetupError>(()), &[socket.as_fd()]),
        Err(error) => framing::send(daemon, &Err::<(), SetupError>(error.into()), &[]),
    }
}
