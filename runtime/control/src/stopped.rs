//! Tells a daemon whose process is stopped, by SIGSTOP or a debugger, from one that is only slow to answer.

use std::time::Duration;

use airlock_sandbox::platform::this_process;
use rustix::process::Pid;

use crate::Error;

/// How long a client waits for an answer between two checks.
pub const CHECK_PAUSE: Duration = Duration::from_millis(400);

/// The checks that are made during one wait.
pub struct StopCheck {
    daemon: Pid,
    was_stopped: bool,
}

impl StopCheck {
    pub fn new(daemon: Pid) -> Self {
        Self { daemon, was_stopped: false }
    }

    /// Fails if the daemon is stopped and was at the last check too; a tracer stops a process for a moment at a time.
    pub fn check(&mut self) -> Result<(), Error> {
        let is_stopped = this_process::is_stopped(self.daemon);
        if std::mem::replace(&mut self.was_stopped, is_stopped) && is_stopped {
            return Err(Error::DaemonSuspended(self.daemon.as_raw_pid()));
        }
        Ok(())
    }

    /// Whether the last check found the daemon running.
    pub fn found_running(&self) -> bool {
        !self.was_stopped
    }
}

/// Fails if the daemon is stopped. It takes a pause only if the daemon seems to be.
pub fn require_running(daemon: Pid) -> Result<(), Error> {
    let mut stop = StopCheck::new(daemon);
    stop.check()?;
    if !stop.found_running() {
        std::thread::sleep(CHECK_PAUSE);
        stop.check()?;
    }
    Ok(())
}
