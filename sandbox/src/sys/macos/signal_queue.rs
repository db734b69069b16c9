//! Receives signals through a pipe, to which a signal handler writes.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, Signal};

use super::calls;
use crate::sys::signals::{ignored_signals, reset_signals};

/// A queue of signals, with a descriptor that can be polled. A process can have only one queue at a time.
pub struct SignalQueue {
    pipe: PipeReader,
    previously_ignored: Vec<i32>,
}

impl SignalQueue {
    /// Starts queueing `signals`.
    pub fn catch(signals: SigSet) -> io::Result<Self> {
        let (pipe, writer) = io::pipe()?;
        let mut previously_ignored = ignored_signals();
        previously_ignored.push(libc::SIGPIPE);
        rustix::io::ioctl_fionbio(&writer, true)?;
        calls::forward_signals_to_pipe(signals.iter().map(|signal| signal as i32), writer.into());
        Ok(Self { pipe, previously_ignored })
    }

    /// Waits for the next signal.
    pub fn next(&self) -> io::Result<Signal> {
        let mut number = [0];
        (&self.pipe).read_exact(&mut number)?;
        Ok(Signal::try_from(i32::from(number[0]))?)
    }

    /// Stops queueing, so that the signals have their usual effect again.
    pub fn release(&self) -> io::Result<()> {
        reset_signals(&self.previously_ignored);
        Ok(())
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}
