//! A sandbox's first process while the command runs: it reaps orphans, passes on signals, makes sockets, and reports.
//!
//! If its socket closes, the daemon is gone or out of patience. It then exits, and the rest of the sandbox is killed.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use airlock_base::{Context, framing};
use nix::sys::signal::{SigSet, Signal, killpg};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, wait};

use super::first;
use super::stdio::Kept;
use crate::launch::{FromInit, SetupError, ToInit};
use crate::platform::{Family, SignalQueue};

pub struct Monitor {
    command: Pid,
    family: Family,
    children: SignalQueue,
    kept: Kept,
    /// Closes early if the session loses its network and keeps running.
    socket_line: Option<OwnedFd>,
    /// Whether the daemon need not wait for this process, once it is the last. Its exit may take a millisecond.
    pub outstays: bool,
}

impl Monitor {
    /// Call this before the command starts, so that its exit cannot be missed.
    pub fn catch_children() -> Result<SignalQueue, SetupError> {
        Ok(SignalQueue::catch(SigSet::from(Signal::SIGCHLD)).context("catch SIGCHLD")?)
    }

    pub fn new(
        command: Pid,
        family: Family,
        children: SignalQueue,
        kept: Kept,
        socket_line: OwnedFd,
    ) -> Self {
        Self { command, family, children, kept, socket_line: Some(socket_line), outstays: false }
    }

    /// Returns once no other process is left.
    pub fn run(mut self, daemon: &OwnedFd) -> io::Result<()> {
        loop {
            let sources = [daemon.as_fd(), self.children.as_fd()]
                .into_iter()
                .chain(self.socket_line.iter().map(AsFd::as_fd));
            let mut events: Vec<_> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            rustix::io::retry_on_intr(|| poll(&mut events, None))?;
            let [is_ordered, has_child, is_asked] =
                [0, 1, 2].map(|index| events.get(index).is_some_and(|event| !event.revents().is_empty()));
            if is_ordered {
                self.obey(framing::receive(daemon)?.0)?;
            }
            if is_asked {
                self.socket_line.take_if(|line| first::hand_out_socket(line).is_err());
            }
            if has_child {
                self.children.next()?;
                if !self.reap(daemon)? {
                    return Ok(());
                }
            }
        }
    }

    fn obey(&mut self, order: ToInit) -> io::Result<()> {
        match order {
            ToInit::Signal(number) => {
                match killpg(nix::unistd::Pid::from_raw(self.command.as_raw_pid()), Signal::try_from(number)?)
                {
                    Err(nix::Error::ESRCH) => Ok(()),
                    other => Ok(other?),
                }
            }
            ToInit::Terminate => {
                // The daemon now waits for this process.
                self.outstays = false;
                // A stopped process acts on SIGTERM only once it continues.
                self.family.signal(&[Signal::SIGTERM, Signal::SIGCONT])
            }
        }
    }

    /// Reaps whatever has ended, and says whether any process is left.
    fn reap(&mut self, daemon: &OwnedFd) -> io::Result<bool> {
        let mut ended = None;
        let has_children = loop {
            match wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                Ok(Some((pid, status))) if pid == self.command => {
                    ended = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                    if ended.is_none() {
                        framing::send(daemon, &FromInit::Stopped, &[])?;
                    }
                }
                Ok(Some(_)) => {}
                Ok(None) => break true,
                Err(Errno::CHILD) => break false,
                Err(error) => return Err(error.into()),
            }
        };
        let Some(status) = ended else { return Ok(has_children) };
        self.kept.hand_back_positions()?;
        let is_last = !has_children && self.outstays;
        if is_last {
            // The pty hangs up.
            self.kept = Kept::default();
        }
        framing::send(daemon, &FromInit::Exited { status: status as u8, is_last }, &[])?;
        if is_last {
            // Whatever the daemon says or does now, there is nothing left but to exit.
            framing::receive::<ToInit>(daemon).ok();
        }
        Ok(has_children)
    }
}
