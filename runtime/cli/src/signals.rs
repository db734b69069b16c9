//! Signal handling for `run`, `attach` and `exec`, which forward their signals to a process in a sandbox.

use std::io;

use airlock_sandbox::platform::SignalQueue;
use nix::sys::signal::{SigSet, Signal, kill, raise};
use nix::unistd::Pid;

const ALWAYS_FORWARDED: [Signal; 6] =
    [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2];

/// Queues the usual signals that terminate a process, and those in `additional`, instead of acting on them.
pub fn catch(additional: &[Signal]) -> io::Result<SignalQueue> {
    SignalQueue::catch(ALWAYS_FORWARDED.iter().chain(additional).copied().collect())
}

/// Which processes [`suspend`] stops.
#[derive(Clone, Copy)]
pub enum SuspendScope {
    Process,
    ProcessGroup,
}

/// Stops this process, or its whole process group, as Ctrl+Z would. Returns when the process is continued.
pub fn suspend(scope: SuspendScope) -> io::Result<()> {
    let send = |signal| match scope {
        SuspendScope::Process => raise(signal),
        SuspendScope::ProcessGroup => kill(Pid::from_raw(0), signal),
    };
    // On macOS the signal queue installs a handler, which would catch SIGTSTP.
    if cfg!(target_os = "macos") {
        return Ok(send(Signal::SIGSTOP)?);
    }
    // On Linux the signal queue blocks SIGTSTP, so the signal stays pending until it is unblocked.
    send(Signal::SIGTSTP)?;
    let sigtstp = SigSet::from(Signal::SIGTSTP);
    sigtstp.thread_unblock()?;
    Ok(sigtstp.thread_block()?)
}
