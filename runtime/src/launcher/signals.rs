//! Signals as events to pass on, for a process that stands in for another.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, Signal, kill, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

const ALWAYS_PASSED_ON: [Signal; 6] =
    [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2];

/// While this lives, its signals are blocked and wait to be read.
pub struct Signals {
    set: SigSet,
    fd: SignalFd,
}

impl Signals {
    /// Catches the signals that end a process, and those in `also`. Threads started later inherit that.
    pub fn catch(also: &[Signal]) -> io::Result<Self> {
        let set: SigSet = ALWAYS_PASSED_ON.iter().chain(also).copied().collect();
        set.thread_block()?;
        Ok(Self { set, fd: SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC)? })
    }

    pub fn next(&self) -> io::Result<Signal> {
        let caught = self.fd.read_signal()?.ok_or(io::ErrorKind::WouldBlock)?;
        Ok(Signal::try_from(caught.ssi_signo as i32)?)
    }

    /// Lets the signals act on this process again.
    pub fn release(&self) -> io::Result<()> {
        Ok(self.set.thread_unblock()?)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Stops this process, or its whole job, as Ctrl+Z would have. Returns when it is continued.
pub fn stop(whole_job: bool) -> io::Result<()> {
    if whole_job { kill(Pid::from_raw(0), Signal::SIGTSTP) } else { raise(Signal::SIGTSTP) }?;
    let stop = SigSet::from(Signal::SIGTSTP);
    Ok(stop.thread_unblock().and_then(|()| stop.thread_block())?)
}
