//! Signals as events to pass on, for a process that stands in for another.

use std::io;

use airlock_sandbox::platform::SignalQueue;
use nix::sys::signal::{SigSet, Signal, kill, raise};
use nix::unistd::Pid;

const ALWAYS_PASSED_ON: [Signal; 6] =
    [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2];

/// Catches the signals that end a process, and those in `also`.
pub fn catch(also: &[Signal]) -> io::Result<SignalQueue> {
    SignalQueue::catch(ALWAYS_PASSED_ON.iter().chain(also).copied().collect())
}

/// Stops this process, or its whole job, as Ctrl+Z would have. Returns when it is continued.
pub fn stop(whole_job: bool) -> io::Result<()> {
    // There a handler would take SIGTSTP.
    if cfg!(target_os = "macos") {
        return Ok(if whole_job { kill(Pid::from_raw(0), Signal::SIGSTOP) } else { raise(Signal::SIGSTOP) }?);
    }
    if whole_job { kill(Pid::from_raw(0), Signal::SIGTSTP) } else { raise(Signal::SIGTSTP) }?;
    let stop = SigSet::from(Signal::SIGTSTP);
    Ok(stop.thread_unblock().and_then(|()| stop.thread_block())?)
}
