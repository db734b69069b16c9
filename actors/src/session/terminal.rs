//! A session's terminal: how it starts, and what an operator does with it.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::Context;
use airlock_policy::spec::Tie;
use rustix::process::Signal;
use tokio::sync::mpsc;

use super::{Session, SessionEvent, SessionHandle, SessionMessage};
use crate::audit::Event;
use crate::supervision::{self, Address, Node, Reason};
use crate::terminal::{Attachment, Condition, Console, RecordingFiles, Seating, Size, Terminal, Waited};

impl Session {
    /// Returns what the launcher needs of it, unless that is not attached.
    pub(super) async fn start_terminal(
        &self,
        node: &Arc<Node>,
        master: OwnedFd,
        tie: Tie,
        is_recorded: bool,
    ) -> Result<Option<(Attachment, OwnedFd)>, Reason> {
        let copy =
            (tie != Tie::Detached).then(|| master.try_clone()).transpose().context("duplicate the pty")?;
        let failed = |error| Reason::refused(format_args!("cannot set up the terminal: {error}"));
        let console = Arc::new(Console::new(master, tie != Tie::Launcher, is_recorded).map_err(failed)?);
        let files = is_recorded.then(|| RecordingFiles::new(&self.services.state_dir, &self.info.id));
        let terminal = Terminal::new(console.clone(), files).await.map_err(failed)?;
        let console = self.shared.console.get_or_init(|| console);
        let launchers = copy.map(|copy| (console.attach_from_start(), copy));
        supervision::start(node, "", |_| Ok(terminal)).await.map_err(Reason::refused)?;
        Ok(launchers)
    }

    /// A kept session has no shell that could continue its command, so Ctrl+Z must not leave that stopped.
    pub(super) fn attend_to_stops(
        &self,
        me: &Address<SessionMessage>,
        events: mpsc::Sender<SessionEvent>,
    ) -> mpsc::Sender<()> {
        let ((sender, mut stops), shared, session) = (mpsc::channel(1), self.shared.clone(), me.clone());
        me.node().spawn(async move {
            while stops.recv().await.is_some() {
                // Neither a session that is ending nor a launcher that has yet to take the last event needs this one.
                if shared.is_kept() {
                    session.ask(|sent| SessionMessage::Signal(Signal::CONT.as_raw(), sent)).await.ok();
                } else {
                    events.try_send(SessionEvent::Stopped).ok();
                }
            }
            Ok(())
        });
        sender
    }
}

/// The errors are for the operator.
impl SessionHandle {
    /// Its terminal.
    pub fn console(&self) -> Result<&Arc<Console>, String> {
        self.shared.console.get().ok_or_else(|| {
            format!(
                "{} has no terminal, or none yet; `airlock run -d` and --keep give a session one",
                self.info.id
            )
        })
    }

    /// Whether it outlives its launcher.
    pub fn is_kept(&self) -> bool {
        self.shared.is_kept()
    }

    /// Joins its terminal.
    pub async fn attach(&self, seating: Seating, size: Size) -> Result<Attachment, String> {
        let was_kept = self.is_kept();
        let attachment = self.console()?.attach(seating, size)?;
        self.audit.note(Event::SessionAttach { role: role(seating) }).await;
        if !was_kept && self.is_kept() {
            // Its launcher may have been suspended, and the command with it.
            self.signal(Signal::CONT.as_raw()).await;
        }
        Ok(attachment)
    }

    /// Records that a client has left its terminal.
    pub async fn detached(&self, seating: Seating) {
        self.audit.note(Event::SessionDetach { role: role(seating) }).await;
    }

    /// Types into its terminal. The text is not logged, as it may be a password.
    pub async fn send(&self, text: &[u8], enter: bool) -> Result<(), String> {
        let console = self.console()?;
        if self.outcome().is_none() {
            self.audit.note(Event::SessionSend { bytes: text.len() + usize::from(enter) }).await;
        }
        console.send(text, enter).await
    }

    /// Waits for `condition`, for `limit` at most.
    pub async fn wait(&self, condition: &Condition, limit: Option<Duration>) -> Result<Waited, String> {
        let waiting = async {
            let is_for_end = condition.contains.is_none() && condition.idle.is_none();
            let waited = if is_for_end { Waited::Met } else { self.console()?.wait(condition).await };
            if is_for_end || waited == Waited::Ended {
                self.node().done().await;
            }
            Ok(waited)
        };
        tokio::time::timeout(limit.unwrap_or(Duration::MAX), waiting).await.unwrap_or(Ok(Waited::TimedOut))
    }
}

fn role(seating: Seating) -> &'static str {
    if seating == Seating::Watch { "watcher" } else { "controller" }
}
