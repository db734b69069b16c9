//! Distinguishes a daemon that is suspended, by SIGSTOP or a debugger, from a daemon that is only slow.

use std::time::Duration;

use rustix::process::Pid;

use crate::Error;

/// How long a client waits for the daemon between two checks.
pub const CHECK_INTERVAL: Duration = Duration::from_millis(400);

/// Checks repeatedly, during one wait, whether the daemon is suspended.
pub struct SuspensionCheck {
    daemon: Pid,
    was_suspended: bool,
}

impl SuspensionCheck {
    /// Prepares to check the process `daemon`.
    pub fn new(daemon: Pid) -> Self {
        Self { daemon, was_suspended: false }
    }

    /// Fails if the daemon is suspended at two checks in a row. One check is not enough, because a tracer such as
    /// `strace` suspends a process briefly at each system call.
    pub fn check(&mut self) -> Result<(), Error> {
        let was_suspended = self.was_suspended;
        let is_suspended = airlock_sandbox::platform::this_process::is_stopped(self.daemon);
        self.was_suspended = is_suspended;
        if was_suspended && is_suspended {
            return Err(Error::DaemonSuspended(self.daemon.as_raw_pid()));
        }
        Ok(())
    }

    /// Whether the daemon was running at the last check.
    pub fn was_running(&self) -> bool {
        !self.was_suspended
    }
}

/// Fails if the daemon is suspended. Sleeps for a second check only if the first check finds the daemon suspended.
pub(crate) fn ensure_not_suspended(daemon: Pid) -> Result<(), Error> {
    let mut suspension = SuspensionCheck::new(daemon);
    suspension.check()?;
    if !suspension.was_running() {
        std::thread::sleep(CHECK_INTERVAL);
        suspension.check()?;
    }
    Ok(())
}
