//! Signals as something to poll.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// Its signals are blocked, and wait to be read.
pub struct SignalQueue(SigSet, SignalFd);

impl SignalQueue {
    /// Threads started later inherit that.
    pub fn catch(signals: SigSet) -> io::Result<Self> {
        signals.thread_block()?;
        Ok(Self(signals, SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?))
    }

    /// Waits for one.
    pub fn next(&self) -> io::Result<Signal> {
        Ok(Signal::try_from(self.1.read_signal()?.ok_or(io::ErrorKind::WouldBlock)?.ssi_signo as i32)?)
    }

    /// Lets the signals act on this process again.
    pub fn release(&self) -> io::Result<()> {
        Ok(self.0.thread_unblock()?)
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.1.as_fd()
    }
}
