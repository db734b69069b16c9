//! Signals as something to poll: a handler writes each to a pipe. A process has one at a time.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, Signal};

use crate::sys;

/// With the signals that were ignored before.
pub struct SignalQueue(PipeReader, Vec<i32>);

impl SignalQueue {
    /// From now on they wait to be read.
    pub fn catch(signals: SigSet) -> io::Result<Self> {
        let ((reader, writer), mut ignored) = (io::pipe()?, sys::ignored_signals());
        ignored.push(libc::SIGPIPE);
        rustix::io::ioctl_fionbio(&writer, true)?;
        sys::note_signals(signals.iter().map(|signal| signal as i32), writer.into());
        Ok(Self(reader, ignored))
    }

    /// Waits for one.
    pub fn next(&self) -> io::Result<Signal> {
        let mut number = [0];
        (&self.0).read_exact(&mut number)?;
        Ok(Signal::try_from(i32::from(number[0]))?)
    }

    /// Lets the signals act on this process again.
    pub fn release(&self) -> io::Result<()> {
        sys::reset_signals(&self.1);
        Ok(())
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
