//! A sandbox's first process while the command runs: it reaps orphans, passes on signals, makes sockets, and reports.
//!
//! If its socket closes, the daemon is gone or out of patience. It then exits, and the rest of the sandbox is killed.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, wait};

use super::stdio::Kept;
use super::{descendants, network};
use crate::launch::{During, FromInit, SetupError, ToInit};
use crate::wire;

/// Which processes are the sandbox's.
#[derive(PartialEq)]
pub enum Reach {
    /// All that this PID 1 can see. The kernel kills them when it exits.
    Namespace,
    /// Those beneath this process, which adopts their orphans.
    Descendants,
}

pub struct Monitor {
    command: Pid,
    reach: Reach,
    children: SignalFd,
    kept: Kept,
    /// Closes early if the session loses its network and keeps running.
    socket_line: Option<OwnedFd>,
}

impl Monitor {
    /// Call this before the command starts, so that its exit cannot be missed.
    pub fn catch_children() -> Result<SignalFd, SetupError> {
        let signals = SigSet::from(Signal::SIGCHLD);
        let caught =
            signals.thread_block().and_then(|()| SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC));
        caught.during("catch SIGCHLD")
    }

    pub fn new(command: Pid, reach: Reach, children: SignalFd, kept: Kept, socket_line: OwnedFd) -> Self {
        Self { command, reach, children, kept, socket_line: Some(socket_line) }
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
                self.socket_line.take_if(|line| network::hand_out_socket(line).is_err());
            }
            if has_child {
                self.children.read_signal()?;
                if !self.reap(daemon)? {
                    return Ok(());
                }
            }
        }
    }

    fn obey(&self, order: ToInit) -> io::Result<()> {
        let everyone = nix::unistd::Pid::from_raw(-1);
        let sent = match order {
            ToInit::Signal(number) => {
                killpg(nix::unistd::Pid::from_raw(self.command.as_raw_pid()), Signal::try_from(number)?)
            }
            // A stopped process acts on SIGTERM only once it continues.
            ToInit::Terminate if self.reach == Reach::Descendants => {
                return descendants::signal_all(&[
                    rustix::process::Signal::TERM,
                    rustix::process::Signal::CONT,
                ]);
            }
            ToInit::Terminate => {
                kill(everyone, Signal::SIGTERM).and_then(|()| kill(everyone, Signal::SIGCONT))
            }
        };
        match sent {
            Err(nix::Error::ESRCH) => Ok(()),
            other => Ok(other?),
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

impl Drop for Monitor {
    fn drop(&mut self) {
        if self.reach == Reach::Descendants {
            descendants::kill_all();
        }
    }
}
