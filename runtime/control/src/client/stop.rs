//! Stops the daemon. This uses only the handshake, so it works with a daemon of any version.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use airlock_base::{Context, StateDir};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::Pid;

use super::connection::Client;
use super::socket::{self, DAEMON_TIMEOUT};
use crate::Error;
use crate::protocol::{Intent, Welcome};
use crate::suspended_daemon::{CHECK_INTERVAL, SuspensionCheck, ensure_not_suspended};

/// Stops the daemon, and waits until it has exited. Returns whether a daemon was running.
///
/// Without `force`, a daemon that has sessions keeps running, and the error is [`Error::DaemonBusy`].
pub fn stop_daemon(state: &StateDir, force: bool) -> Result<bool, Error> {
    let Some(socket) = socket::connect(state)? else { return Ok(false) };
    let client = Client::from_socket(socket)?;
    let pid = client.pid;
    // A suspended daemon would read the request once it is continued, and end its sessions after this call had failed.
    ensure_not_suspended(pid)?;
    let Some(exit_watch) =
        airlock_sandbox::platform::this_process::watch_exit(pid).context("watch the daemon's process")?
    else {
        return Ok(false);
    };
    client.send_hello(if force { Intent::ForceStop } else { Intent::Stop })?;
    if let Some(Welcome { is_stopping: false, sessions, .. }) = client.receive_welcome()? {
        return Err(Error::DaemonBusy(sessions));
    }
    drop(client);
    wait_for_exit(pid, exit_watch.as_fd())?;
    Ok(true)
}

/// `exit_watch` becomes readable when the process `pid` exits.
fn wait_for_exit(pid: Pid, exit_watch: BorrowedFd<'_>) -> Result<(), Error> {
    let start = Instant::now();
    let mut suspension = SuspensionCheck::new(pid);
    let interval = Timespec { tv_sec: 0, tv_nsec: CHECK_INTERVAL.subsec_nanos().into() };
    while start.elapsed() < DAEMON_TIMEOUT {
        let ready_count =
            retry_on_intr(|| poll(&mut [PollFd::new(&exit_watch, PollFlags::IN)], Some(&interval)))
                .context(format_args!("wait for the daemon (pid {pid}) to exit"))?;
        if ready_count > 0 {
            return Ok(());
        }
        suspension.check()?;
    }
    Err(Error::DaemonNotExited(pid.as_raw_pid()))
}
