//! The actor for one session: it launches the agent's sandbox, and starts an exec for each call of a tool.

mod broker;
mod handle;
mod launch;
mod live;

use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};

use airlock_proxy::{HostPattern, LiveRules};
use tokio::sync::{mpsc, oneshot};

pub use self::handle::{SessionHandle, SessionInfo};
use self::live::{Live, Prepared};
use crate::audit::{Ending, Event};
use crate::child::ChildMessage;
use crate::outcome::Notes;
use crate::root::Services;
use crate::sandbox::{self};
use crate::secrets::{Source, Sources};
use crate::supervision::{Address, Fault, Node, Reason, Role, Worker};
use crate::tool_protocol::{Call, ToolInfo};
use crate::{Channel, Outcome, Reload, SessionSpec};

/// The error is for the operator.
type Reply<T> = oneshot::Sender<Result<T, String>>;

pub enum SessionMessage {
    Exec(Call, Channel, oneshot::Sender<()>),
    ListTools(oneshot::Sender<Vec<ToolInfo>>),
    Signal(i32, oneshot::Sender<()>),
    Decide(HostPattern, bool, Reply<()>),
    Origin(oneshot::Sender<Vec<u8>>),
    PrepareReload(Box<Reload>, Reply<(Prepared, Vec<Arc<Source>>)>),
    CommitReload(Box<Prepared>, Sources, Reply<()>),
}

/// What a session tells its launcher while it runs.
#[derive(Debug)]
pub enum SessionEvent {
    /// The command runs.
    Started {
        /// The master of its pty, if it has one.
        terminal: Option<OwnedFd>,
        /// What the user should know from the start.
        warning: Option<String>,
    },
    /// The command was stopped, by Ctrl+Z for example.
    Stopped,
}

/// What the launch consumes. The secrets move on to their store.
pub struct Pending {
    pub spec: SessionSpec,
    /// Gets the backend, and the command, redacted, once the secrets are known.
    pub settled: Arc<OnceLock<SessionInfo>>,
    /// In force in place of the rules in `spec`.
    pub network: Arc<LiveRules>,
    pub stdio: Vec<OwnedFd>,
    pub events: mpsc::Sender<SessionEvent>,
}

pub struct Session {
    info: SessionInfo,
    services: Services,
    pending: Option<Pending>,
    /// Why no stronger backend is used.
    passed_over: Vec<String>,
    is_logged: bool,
    live: Option<Live>,
    notes: Notes,
    outcome: oneshot::Sender<Outcome>,
}

impl Session {
    pub fn new(
        info: SessionInfo,
        services: Services,
        pending: Pending,
        outcome: oneshot::Sender<Outcome>,
    ) -> Self {
        Self {
            info,
            services,
            pending: Some(pending),
            passed_over: Vec::new(),
            is_logged: false,
            live: None,
            notes: Notes::default(),
            outcome,
        }
    }

    async fn record_start(&mut self) -> std::io::Result<()> {
        let SessionInfo { name, command, workspace, backend, gaps, .. } = self.info.clone();
        self.is_logged = true;
        self.services
            .audit
            .record(Event::SessionStart {
                name,
                command,
                workspace,
                backend,
                gaps,
                passed_over: self.passed_over.clone(),
            })
            .await
    }
}

impl Worker for Session {
    type Message = SessionMessage;
    const ROLE: Role = Role::Session;

    async fn begin(&mut self, me: &Address<SessionMessage>) -> Result<(), Fault> {
        sandbox::attempt(me.node(), self.launch(me)).await;
        Ok(())
    }

    async fn handle(&mut self, me: &Address<SessionMessage>, message: SessionMessage) -> Result<(), Fault> {
        let Some(live) = &mut self.live else { return Ok(()) };
        match message {
            SessionMessage::Exec(call, client, taken) => {
                if !me.node().authority().is_cancelled() {
                    live.exec(me.node(), call, client).await?;
                }
                taken.send(()).ok();
            }
            // An asker that has gone needs no answer.
            SessionMessage::ListTools(reply) => drop(reply.send(live.list_tools())),
            SessionMessage::Decide(host, is_allowed, reply) => {
                drop(reply.send(live.decide(host, is_allowed).await))
            }
            SessionMessage::Origin(reply) => drop(reply.send(live.origin.clone())),
            SessionMessage::PrepareReload(reload, reply) => drop(reply.send(live.prepare(*reload).await)),
            SessionMessage::CommitReload(prepared, secrets, reply) => {
                drop(reply.send(live.commit(*prepared, secrets).await))
            }
            // A child that has stopped takes no signal, and the asker sees that.
            SessionMessage::Signal(number, sent) => drop(live.child.tell(ChildMessage::Signal(number, sent))),
        }
        Ok(())
    }

    async fn finish(mut self, me: &Node, reason: &Reason) {
        let (mut outcome, audit) = (Outcome::of(reason, "the session"), self.services.audit.clone());
        let cpu = self.live.as_ref().and_then(|live| live.broker.context.boundary.spec.resources.cpu);
        if let Some(seconds) =
            cpu.filter(|_| *reason == Reason::Exited(128 + rustix::process::Signal::XCPU.as_raw() as u8))
        {
            outcome.notes.push(format!(
                "the limit resources.cpu killed a process after {seconds} s; raise it if the work needs more"
            ));
            audit.note(Event::SessionLimit { limit: "cpu", times: 1 }).await;
        }
        let started = if self.is_logged { Ok(()) } else { self.record_start().await };
        let ended = audit.record(Event::SessionEnd(Ending::new(me, reason, &outcome))).await;
        // A launch that failed has said why already.
        if let Some(live) = &self.live {
            outcome.notes.extend(
                started
                    .and(ended)
                    .err()
                    .map(|error| format!("the end of the session is not recorded: {error}")),
            );
            outcome.notes.extend(live.broker.context.refusals.report(&live.network.current()));
        }
        outcome.notes.extend(self.notes.take());
        outcome.notes.iter_mut().for_each(|note| *note = audit.patterns.scrub(&*note));
        audit.patterns.replace(None);
        // The launcher may be gone, which is one of the ways a session ends.
        self.outcome.send(outcome).ok();
    }
}
