//! Receives signals through a `signalfd`.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// A queue of signals, with a descriptor that can be polled.
pub struct SignalQueue {
    signals: SigSet,
    fd: SignalFd,
}

impl SignalQueue {
    /// Blocks `signals` in this thread, so that they are queued. Threads that start later inherit the signal mask.
    pub fn catch(signals: SigSet) -> io::Result<Self> {
        signals.thread_block()?;
        Ok(Self { signals, fd: SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)? })
    }

    /// Waits for the next signal.
    pub fn next(&self) -> io::Result<Signal> {
        let info = self.fd.read_signal()?.ok_or(io::ErrorKind::WouldBlock)?;
        Ok(Signal::try_from(info.ssi_signo as i32)?)
    }

    /// Stops queueing, so that the signals have their usual effect again.
    pub fn release(&self) -> io::Result<()> {
        Ok(self.signals.thread_unblock()?)
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
