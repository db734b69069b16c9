//! Stands in for a session's command towards the shell: signals, job control, the terminal, the exit status.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use airlock_actors::terminal::Parting;
use airlock_actors::{Outcome, SessionId};
use airlock_base::Context;
use airlock_base::output::{print, print_notice};
use airlock_control::client::Client;
use airlock_control::protocol::{Remark, Reply, Request};
use airlock_control::stopped::{CHECK_PAUSE, StopCheck};
use airlock_policy::language::DetachKey;
use airlock_sandbox::platform::SignalQueue;
use nix::sys::signal::Signal;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::signals;
use super::terminal::{Terminal, own_size};
use crate::Error;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// The session ends with this process, whose signals are the command's.
    StandIn,
    /// The controller of a session that outlives this process. A signal only detaches.
    Control,
    /// The same for a watcher.
    Watch,
    /// Prints the session's id once it runs.
    Leave,
}

pub struct Attendant {
    daemon: Client,
    manner: Manner,
    key: DetachKey,
    signals: SignalQueue,
    /// Known once the command runs.
    session: Option<SessionId>,
    terminal: Option<Terminal>,
    /// The launcher got SIGTSTP, and stops once the command has.
    stop_asked: bool,
    /// The signal that has asked this process to end, before the command ran or by detaching.
    ended_by: Option<Signal>,
    /// When to check whether the daemon is stopped. That is done only while the user waits for it, so that an idle launcher
    /// uses no CPU.
    next_check: Option<(Instant, StopCheck)>,
    /// A signal that ends this process if the daemon is found stopped, and so cannot pass it on.
    undelivered: Option<Signal>,
    /// The user has been told that the daemon is stopped.
    has_warned: bool,
}

impl Attendant {
    pub fn new(daemon: Client, manner: Manner, key: DetachKey) -> Result<Self, Error> {
        let signals =
            signals::catch(&[Signal::SIGTSTP, Signal::SIGCONT, Signal::SIGWINCH]).context("catch signals")?;
        Ok(Self {
            daemon,
            manner,
            key,
            signals,
            session: None,
            terminal: None,
            stop_asked: false,
            ended_by: None,
            next_check: None,
            undelivered: None,
            has_warned: false,
        })
    }

    pub fn release_signals(self) -> Result<(), Error> {
        Ok(self.signals.release().context("restore signals")?)
    }

    /// Returns when the session has ended or was left, or `None` if the daemon would not take the request.
    pub fn attend(&mut self, request: &Request, stdio: &[BorrowedFd<'_>]) -> Result<Option<Outcome>, Error> {
        self.daemon.send(request, stdio)?;
        self.schedule_check();
        loop {
            let mut events = vec![
                PollFd::new(&self.daemon.socket, PollFlags::IN),
                PollFd::new(&self.signals, PollFlags::IN),
            ];
            let timeout = self.terminal.as_ref().and_then(|terminal| terminal.interests(&mut events));
            // The daemon reads a lent terminal itself, so keys that stay there are the only sign that it has stopped.
            let lent = self
                .terminal
                .as_ref()
                .and_then(Terminal::lent_keyboard)
                .filter(|_| self.next_check.is_none());
            events.extend(lent.map(|keyboard| PollFd::from_borrowed_fd(keyboard, PollFlags::IN)));
            let until_check =
                self.next_check.as_ref().map(|(due, _)| due.saturating_duration_since(Instant::now()));
            let timeout = timeout.or(until_check.and_then(|left| Timespec::try_from(left).ok()));
            rustix::io::retry_on_intr(|| poll(&mut events, timeout.as_ref()))
                .context("wait for the session")?;
            let ready: [bool; 4] = std::array::from_fn(|index| {
                events.get(index).is_some_and(|event| !event.revents().is_empty())
            });
            let [has_reply, has_signal, has_output, has_keys] = ready;
            let (has_output, has_keys) =
                if lent.is_some() { (false, has_output) } else { (has_output, has_keys) };
            if let Some(terminal) = &mut self.terminal {
                terminal.relay(has_output, has_keys).context("relay the terminal")?;
            }
            if has_signal && let Some(outcome) = self.on_signal()? {
                return Ok(Some(outcome));
            }
            if has_keys {
                self.schedule_check();
            }
            if !has_reply {
                if let Some(outcome) = self.check_daemon()? {
                    return self.finish(outcome);
                }
                continue;
            }
            match self.daemon.receive().inspect_err(|_| self.terminal.iter_mut().for_each(Terminal::reset))? {
                (Reply::Started { id, .. }, _) if self.manner == Manner::Leave => {
                    return Ok(print(id).map(|()| Some(Outcome::silent(0)))?);
                }
                (Reply::Started { id, is_attached }, mut fds) => {
                    (self.session, self.ended_by) = (Some(id), None);
                    if is_attached {
                        self.open_terminal(fds.pop())?;
                    }
                }
                (Reply::Warning(warning), _) => print_notice(warning),
                (Reply::Text(_, text), _) => text.lines().try_for_each(print)?,
                (Reply::Stopped, _) => self.on_stopped()?,
                (Reply::Parted(why), _) => return self.finish(self.parted(why)),
                (Reply::Ended(outcome), _) => return self.finish(outcome),
                (Reply::Closing | Reply::NoSuchSession, _) => return Ok(None),
                _ => {
                    return Err(airlock_control::Error::LostDaemon(io::Error::other(
                        "it gave an unexpected answer",
                    ))
                    .into());
                }
            }
        }
    }

    fn schedule_check(&mut self) {
        self.next_check
            .get_or_insert_with(|| (Instant::now() + CHECK_PAUSE, StopCheck::new(self.daemon.pid)));
    }

    /// Makes the check, if one is due. Returns an outcome if this process is to end without the daemon.
    fn check_daemon(&mut self) -> Result<Option<Outcome>, Error> {
        let Some((_, mut stop)) = self.next_check.take_if(|(due, _)| *due <= Instant::now()) else {
            return Ok(None);
        };
        match (stop.check(), self.undelivered) {
            (Ok(()), _) if !stop.found_running() || self.session.is_none() => {
                self.next_check = Some((Instant::now() + CHECK_PAUSE, stop));
            }
            (Ok(()), _) => (self.undelivered, self.has_warned) = (None, false),
            (Err(stopped), Some(signal)) => {
                let mut outcome = Outcome::saying(128 + signal as u8, stopped.to_string());
                if let (Manner::StandIn, Some(id)) = (self.manner, &self.session) {
                    outcome.notes.push(format!("the session {id} runs on until you do one of these"));
                }
                return Ok(Some(outcome));
            }
            (Err(stopped), None) if self.session.is_none() => return Err(stopped.into()),
            (Err(_), None) if self.has_warned => {}
            (Err(stopped), None) => {
                self.terminal.iter().for_each(Terminal::start_line);
                print_notice(stopped);
                self.terminal.iter().for_each(Terminal::start_line);
                self.has_warned = true;
            }
        }
        Ok(None)
    }

    fn finish(&mut self, outcome: Outcome) -> Result<Option<Outcome>, Error> {
        self.terminal.take().map(Terminal::finish).transpose().context("show the last output")?;
        Ok(Some(outcome))
    }

    fn parted(&self, why: Parting) -> Outcome {
        let id = self.session.as_ref().map_or("", SessionId::as_str);
        let note = match why {
            Parting::Displaced => {
                format!("another terminal took over; `airlock attach {id} --takeover` takes the session back")
            }
            _ if self.manner == Manner::Watch => format!("stopped watching {id}"),
            _ => format!("detached; `airlock attach {id}` returns to the session"),
        };
        Outcome::saying(self.ended_by.map_or(0, |signal| 128 + signal as u8), note)
    }

    fn open_terminal(&mut self, master: Option<OwnedFd>) -> Result<(), Error> {
        let (terminal, line) = Terminal::new(master.filter(|_| self.manner == Manner::StandIn))
            .context("take over the terminal")?;
        let key = if terminal.is_in_pipeline() { DetachKey(None) } else { self.key };
        self.terminal = Some(terminal);
        self.resize()?;
        Ok(self.daemon.send(&Remark::Line(key), &[line.as_fd()])?)
    }

    fn resize(&self) -> Result<(), Error> {
        if self.terminal.is_some() { Ok(self.daemon.send(&Remark::Resize(own_size()), &[])?) } else { Ok(()) }
    }

    fn on_signal(&mut self) -> Result<Option<Outcome>, Error> {
        let signal = self.signals.next().context("read a signal")?;
        if [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM].contains(&signal) {
            self.undelivered = Some(signal);
        }
        self.schedule_check();
        let is_guest = self.manner != Manner::StandIn && self.session.is_some();
        match signal {
            Signal::SIGWINCH => return self.resize().map(|()| None),
            Signal::SIGTSTP if !is_guest => self.stop_asked = true,
            Signal::SIGCONT => self.resume()?,
            _ if !is_guest && self.session.is_some() => {}
            // A launch that hangs, on a dead file server say, takes no signal; so the second one ends it.
            _ if self.ended_by.replace(signal).is_some() => {
                return Ok(Some(Outcome::silent(128 + signal as u8)));
            }
            _ if is_guest => self.daemon.send(&Remark::Detach, &[])?,
            _ => {}
        }
        if !is_guest {
            self.daemon.send(&Remark::Signal(signal as i32), &[])?;
        }
        Ok(None)
    }

    /// The command has stopped. If a user at a terminal did that, the shell must see its job stop too.
    fn on_stopped(&mut self) -> Result<(), Error> {
        let has_keyboard = self.terminal.as_ref().is_some_and(Terminal::has_keyboard);
        if !std::mem::take(&mut self.stop_asked) && !has_keyboard {
            return Ok(());
        }
        let by_key =
            self.terminal.as_mut().map(Terminal::suspend).transpose().context("give back the terminal")?;
        signals::stop(by_key == Some(true)).context("stop")?;
        self.resume()?;
        Ok(self.daemon.send(&Remark::Signal(Signal::SIGCONT as i32), &[])?)
    }

    /// The shell has used the terminal, and may have resized it.
    fn resume(&mut self) -> Result<(), Error> {
        self.terminal.as_mut().map(Terminal::resume).transpose().context("take over the terminal")?;
        self.resize()
    }
}
