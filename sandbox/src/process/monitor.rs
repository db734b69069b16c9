//! A sandbox's first process while the command runs: it reaps orphans, passes on signals, makes sockets, and reports.
//!
//! If its socket closes, the daemon is gone or out of patience. It then exits, and the rest of the sandbox is killed.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::signal::{SigSet, Signal, killpg};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, wait};

use super::first;
use super::stdio::Kept;
use crate::launch::{During, FromInit, SetupError, ToInit};
use crate::platform::{Family, SignalQueue};
use crate::wire;

pub struct Monitor {
    command: Pid,
    family: Family,
    children: SignalQueue,
    kept: Kept,
    /// Closes early if the session loses its network and keeps running.
    socket_line: Option<OwnedFd>,
}

impl Monitor {
    /// Call this before the command starts, so that its exit cannot be missed.
    pub fn catch_children() -> Result<SignalQueue, SetupError> {
        SignalQueue::catch(SigSet::from(Signal::SIGCHLD)).during("catch SIGCHLD")
    }

    pub fn new(
        command: Pid,
        family: Family,
        children: SignalQueue,
        kept: Kept,
        socket_line: OwnedFd,
    ) -> Self {
        Self { command, family, children, kept, socket_line: Some(socket_line) }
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
                self.obey(wire::receive(daemon)?.0)?;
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

    fn obey(&self, order: ToInit) -> io::Result<()> {
        match order {
            ToInit::Signal(number) => {
                match killpg(nix::unistd::Pid::from_raw(self.command.as_raw_pid()), Signal::try_from(number)?)
                {
                    Err(nix::Error::ESRCH) => Ok(()),
                    other => Ok(other?),
                }
            }
            // A stopped process acts on SIGTERM only once it continues.
            ToInit::Terminate => self.family.signal(&[Signal::SIGTERM, Signal::SIGCONT]),
        }
    }

    /// Reaps whatever has ended, and says whether any process is left.
    fn reap(&self, daemon: &OwnedFd) -> io::Result<bool> {
        loop {
            let status = match wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                Ok(Some((pid, status))) if pid == self.command => status,
                Ok(Some(_)) => continue,
                Ok(None) => return Ok(true),
                Err(Errno::CHILD) => return Ok(false),
                Err(error) => return Err(error.into()),
            };
            let report = match status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal))
            {
                Some(code) => {
                    self.kept.hand_back_positions()?;
                    FromInit::Exited(code as u8)
                }
                None => FromInit::Stopped,
            };
            wire::send(daemon, &report, &[])?;
        }
    }
}
