//! The steps that every first process takes, whether it is a PID 1 or a keeper.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use airlock_base::{Context, IoError, framing};

use super::monitor::Monitor;
use crate::launch::{FdRole, LaunchResponse, SandboxFds, SetupError};
use crate::sys;
use crate::sys::os::this_process;

/// A sandbox whose command has started.
pub struct RunningSandbox {
    pub monitor: Monitor,
    /// The descriptors to pass to the daemon.
    pub daemon_fds: SandboxFds,
}

/// Sends the result of the launch to the daemon. If the launch succeeded, monitors the sandbox until it ends. Returns
/// the exit status for this process.
pub fn report_and_monitor(daemon: &OwnedFd, launch_result: Result<RunningSandbox, SetupError>) -> i32 {
    let result = match launch_result {
        Ok(RunningSandbox { monitor, daemon_fds }) => {
            send_fds(daemon, daemon_fds).and_then(|()| monitor.run(daemon))
        }
        Err(error) => framing::send(daemon, &Err::<LaunchResponse, _>(error), &[]),
    };
    if result.is_ok() { libc::EXIT_SUCCESS } else { libc::EXIT_FAILURE }
}

/// Sends the successful response, and closes this process's copies of the descriptors.
fn send_fds(daemon: &OwnedFd, daemon_fds: SandboxFds) -> io::Result<()> {
    let (roles, fds): (LaunchResponse, Vec<OwnedFd>) = daemon_fds.into_iter().unzip();
    let borrowed: Vec<BorrowedFd<'_>> = fds.iter().map(AsFd::as_fd).collect();
    framing::send(daemon, &Ok::<_, SetupError>(roles), &borrowed)
}

/// Prevents the user's other processes, inside or outside the sandbox, from tracing this process.
pub fn make_untraceable() -> Result<(), IoError> {
    this_process::make_untraceable().context("make the sandbox's first process untraceable")
}

/// Sets the name that `ps` shows for this process.
pub fn set_name(name: &CStr) -> Result<(), IoError> {
    this_process::set_name(name).context("name the sandbox's first process")
}

/// Gives up the name, the signal dispositions, the standard streams and the POSIX session of the helper.
pub fn detach_from_helper(new_name: &CStr) -> Result<(), IoError> {
    set_name(new_name)?;
    sys::reset_signals(&[libc::SIGPIPE, libc::SIGTTOU]);
    disconnect_standard_streams().context("close the helper's descriptors")?;
    rustix::process::setsid().context("start a new session")?;
    Ok(())
}

/// Replaces the standard streams with the read end of a closed pipe. The helper's standard input is its connection to
/// the daemon, and its standard error is the daemon's log.
fn disconnect_standard_streams() -> io::Result<()> {
    let (closed_pipe, _) = io::pipe()?;
    rustix::stdio::dup2_stdin(&closed_pipe)?;
    rustix::stdio::dup2_stdout(&closed_pipe)?;
    Ok(rustix::stdio::dup2_stderr(&closed_pipe)?)
}

/// Creates the connection for [`SocketRequest`](crate::launch::SocketRequest)s. Adds the daemon's end to `daemon_fds`,
/// and returns this process's end.
pub fn open_socket_requests(daemon_fds: &mut SandboxFds) -> Result<OwnedFd, IoError> {
    let (sandbox_end, daemon_end) = UnixStream::pair().context("make a socket pair")?;
    daemon_fds.push((FdRole::SocketRequests, daemon_end.into()));
    Ok(sandbox_end.into())
}
