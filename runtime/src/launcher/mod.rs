//! `airlock run` once the policy is settled: it hands its standard streams to the daemon, then stands in
//! for the command towards the shell: signals, job control, the terminal, the exit status.

pub mod signals;
mod terminal;

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use airlock_actors::tool_protocol::ForwardSignal;
use airlock_actors::{Outcome, SessionSpec};
use nix::sys::signal::Signal;
use rustix::event::{PollFd, PollFlags, poll};

use self::terminal::Terminal;
use crate::control::client::Client;
use crate::control::protocol::{Reply, Request};
use crate::output::say;
use crate::state_dir::StateDir;
use crate::{Context, Error, accepted_gaps, trust};

/// A daemon can begin to stop between its greeting and the request, and the host can change a path
/// between the plan and the mounts. Neither has run anything.
pub const ATTEMPTS: usize = 5;

pub fn run(state: &StateDir, spec: SessionSpec, idle_exit: Duration) -> Result<Outcome, Error> {
    let mut request = Request::Run(Box::new(spec));
    loop {
        let mut outcome = launch(state, &request, idle_exit)?;
        let (Request::Run(spec), false) =
            (&mut request, outcome.unaccepted.is_empty() || !trust::has_terminal())
        else {
            return Ok(outcome);
        };
        outcome.notes.drain(..).for_each(say);
        if !trust::ask("Run with these gaps, now and in future?")? {
            return Ok(outcome);
        }
        accepted_gaps::add(state, &outcome.unaccepted)?;
        spec.boundary.accepted.extend(outcome.unaccepted);
    }
}

fn launch(state: &StateDir, request: &Request, idle_exit: Duration) -> Result<Outcome, Error> {
    for attempt in 1..=ATTEMPTS {
        let daemon = Client::connect_or_start(state, Some(idle_exit))?;
        let signals =
            signals::catch(&[Signal::SIGTSTP, Signal::SIGCONT, Signal::SIGWINCH]).context("catch signals")?;
        daemon.send(request, &[io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()])?;
        let mut launcher =
            Launcher { daemon, signals, terminal: None, stop_asked: false, impatience: Some(0) };
        if let Some(outcome) =
            launcher.attend()?.filter(|outcome| !outcome.worth_retrying || attempt == ATTEMPTS)
        {
            if !outcome.unaccepted.is_empty() {
                launcher.signals.release().context("restore signals")?;
            }
            return Ok(outcome);
        }
    }
    Err(Error::DaemonStart(
        "each one stopped before it took the session; see daemon.log in the state directory".into(),
    ))
}

struct Launcher {
    daemon: Client,
    signals: airlock_sandbox::platform::SignalQueue,
    terminal: Option<Terminal>,
    /// The launcher got SIGTSTP, and stops once the command has.
    stop_asked: bool,
    /// Until the command runs: how many signals have come.
    impatience: Option<u32>,
}

impl Launcher {
    /// Returns when the session has ended, or `None` if the daemon would not take it.
    fn attend(&mut self) -> Result<Option<Outcome>, Error> {
        loop {
            let mut events =
                vec![PollFd::new(&self.daemon.0, PollFlags::IN), PollFd::new(&self.signals, PollFlags::IN)];
            let timeout = self.terminal.as_ref().and_then(|terminal| terminal.interests(&mut events));
            rustix::io::retry_on_intr(|| poll(&mut events, timeout.as_ref()))
                .context("wait for the session")?;
            let ready: Vec<bool> = events.iter().map(|event| !event.revents().is_empty()).collect();
            if let Some(terminal) = &mut self.terminal {
                terminal.relay().context("relay the terminal")?;
            }
            if ready[1]
                && let Some(outcome) = self.on_signal()?
            {
                return Ok(Some(outcome));
            }
            if !ready[0] {
                continue;
            }
            match self.daemon.receive()? {
                (Reply::Started, mut fds) => {
                    self.impatience = None;
                    self.terminal =
                        fds.pop().map(Terminal::new).transpose().context("take over the terminal")?;
                }
                (Reply::Warning(warning), _) => say(warning),
                (Reply::Stopped, _) => self.on_stopped()?,
                (Reply::Ended(outcome), _) => {
                    self.terminal.take().map(Terminal::finish).transpose().context("show the last output")?;
                    return Ok(Some(outcome));
                }
                (Reply::Closing, _) => return Ok(None),
                _ => return Err(Error::LostDaemon(io::Error::other("it gave an unexpected answer"))),
            }
        }
    }

    fn on_signal(&mut self) -> Result<Option<Outcome>, Error> {
        let signal = self.signals.next().context("read a signal")?;
        match (signal, &mut self.terminal, &mut self.impatience) {
            (Signal::SIGWINCH, terminal, _) => {
                return terminal
                    .as_ref()
                    .map_or(Ok(()), Terminal::resize)
                    .context("resize the terminal")
                    .map(|()| None);
            }
            (Signal::SIGCONT, Some(terminal), _) => terminal.resume().context("take over the terminal")?,
            (Signal::SIGCONT, None, _) => {}
            (Signal::SIGTSTP, ..) => self.stop_asked = true,
            // A launch that hangs, on a dead file server say, takes no signal; so the second one ends it.
            (_, _, Some(0)) => self.impatience = Some(1),
            (_, _, Some(_)) => return Ok(Some(Outcome::silent(128 + signal as u8))),
            (_, _, None) => {}
        }
        self.daemon.send(&ForwardSignal(signal as i32), &[]).map(|()| None)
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
        self.terminal.as_mut().map(Terminal::resume).transpose().context("take over the terminal")?;
        self.daemon.send(&ForwardSignal(Signal::SIGCONT as i32), &[])
    }
}
