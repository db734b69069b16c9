//! The actor for one session: it launches the agent's sandbox, and starts an exec for each call of a tool.

mod broker;
mod handle;
mod in_force;
mod launch;
mod live;
mod terminal;
mod workspace;

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use airlock_base::AbsPath;
use airlock_policy::spec::{Reload, SessionSpec};
use airlock_proxy::{HostPattern, LiveRules};
use airlock_sandbox::PathRule;
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::handle::Shared;
pub use self::handle::{SessionHandle, SessionInfo};
pub use self::in_force::InForce;
use self::live::{Live, Prepared};
pub(crate) use self::workspace::Workspace;
use crate::audit::{Ending, Event};
use crate::child::ChildMessage;
use crate::outcome::Notes;
use crate::root::Services;
use crate::secrets::{Source, Sources};
use crate::supervision::{Address, Fault, Node, Reason, Role, Worker};
use crate::terminal::Attachment;
use crate::tool_protocol::{Call, ToolInfo};
use crate::{Channel, Outcome, sandbox};

/// The error is for the operator.
type Reply<T> = oneshot::Sender<Result<T, String>>;

/// Looks at a workspace, as it is after the moment given, before a session starts there. It may block.
pub type FirstLook = Box<dyn FnOnce(Instant) -> Vec<PathRule> + Send + Sync>;

/// Looks at what a session has left once its processes are gone. It gets the workspace's path as it is now and the notes so
/// far, returns more notes, and may block.
pub type LastWords = Box<dyn FnOnce(&AbsPath, &[String]) -> Vec<String> + Send + Sync>;

/// How long those may take.
const LAST_WORDS_TIME: Duration = Duration::from_secs(60);
/// And how much longer once the daemon is stopping, which is less than the session's deadline.
const HURRIED_TIME: Duration = Duration::from_secs(5);

pub enum SessionMessage {
    Exec(Call, Channel, oneshot::Sender<()>),
    ListTools(oneshot::Sender<Vec<ToolInfo>>),
    Signal(i32, oneshot::Sender<()>),
    Decide(HostPattern, bool, Reply<()>),
    Origin(oneshot::Sender<Vec<u8>>),
    InForce(oneshot::Sender<InForce>),
    PrepareReload(Box<Reload>, Reply<(Prepared, Vec<Arc<Source>>)>),
    CommitReload(Box<Prepared>, Sources, Reply<()>),
}

/// What a session tells its launcher while it runs.
pub enum SessionEvent {
    /// The command runs.
    Started {
        /// The launcher's place at its terminal, if it has one, and the pty's master, from which to read its modes.
        terminal: Option<(Attachment, OwnedFd)>,
        /// What the user should know from the start.
        warning: Option<String>,
    },
    /// The command was stopped, by Ctrl+Z for example.
    Stopped,
}

/// What the launch consumes. The secrets move on to their store.
pub struct Pending {
    pub spec: SessionSpec,
    /// In force in place of the rules in `spec`.
    pub network: Arc<LiveRules>,
    pub stdio: Vec<OwnedFd>,
    pub first_look: FirstLook,
    pub events: mpsc::Sender<SessionEvent>,
}

pub struct Session {
    info: SessionInfo,
    shared: Arc<Shared>,
    services: Services,
    pending: Option<Pending>,
    last_words: Option<LastWords>,
    /// Why no stronger backend is used.
    passed_over: Vec<String>,
    is_logged: bool,
    live: Option<Live>,
    notes: Notes,
}

impl Session {
    pub fn new(
        info: SessionInfo,
        shared: Arc<Shared>,
        services: Services,
        pending: Pending,
        last_words: LastWords,
    ) -> Self {
        Self {
            info,
            shared,
            services,
            pending: Some(pending),
            last_words: Some(last_words),
            passed_over: Vec::new(),
            is_logged: false,
            live: None,
            notes: Notes::default(),
        }
    }

    async fn record_start(&mut self) -> std::io::Result<()> {
        let SessionInfo { name, command, workspace, backend, gaps, client, owner, .. } = self.info.clone();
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
                client,
                owner,
            })
            .await
    }

    async fn last_words(&mut self, me: &Node, notes: Vec<String>) -> Vec<String> {
        let Some(print_notice) = self.last_words.take() else { return Vec::new() };
        let (workspace, folder) = (self.shared.workspace.path(), self.shared.workspace.close());
        let say = move || {
            drop(folder);
            print_notice(&workspace, &notes)
        };
        let hurried = async {
            me.supervisor_ending().await;
            tokio::time::sleep(HURRIED_TIME).await;
        };
        let said = tokio::select! {
            said = tokio::task::spawn_blocking(say) => said.ok(),
            _ = tokio::time::timeout(LAST_WORDS_TIME, hurried) => None,
        };
        said.unwrap_or_else(|| {
            vec!["the workspace could not be searched for files that the host would run; look through its changes".to_owned()]
        })
    }
}

impl Worker for Session {
    type Message = SessionMessage;
    const ROLE: Role = Role::Session;

    async fn begin(&mut self, me: &Address<SessionMessage>) -> Result<(), Fault> {
        sandbox::attempt(me.node(), self.launch(me)).await;
        self.shared.launched.get_or_init(|| ());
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
            SessionMessage::InForce(reply) => drop(reply.send(live.in_force())),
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
        let (ending, own_notes) = (Ending::new(me, reason, &outcome), outcome.notes.len());
        if let Some(live) = &self.live {
            outcome.notes.extend(live.broker.context.refusals.report(&live.network.current()));
        }
        if let Some(path) = self.shared.workspace.moved_to().await {
            outcome.notes.push(format!("the workspace was moved to {path} during the session"));
        }
        outcome.notes.extend(self.notes.take());
        outcome.notes.extend(self.last_words(me, outcome.notes.clone()).await);
        let is_unattended =
            self.shared.is_kept() || *reason == Reason::Disconnected || self.info.client.is_some();
        if is_unattended && outcome.notes.len() > own_notes {
            audit.note(Event::SessionReport { notes: outcome.notes[own_notes..].to_vec() }).await;
        }
        let ended = audit.record_after(Event::SessionEnd(ending)).await;
        // A launch that failed has said why already.
        let unrecorded = started.and(ended).err().filter(|_| self.live.is_some());
        outcome
            .notes
            .extend(unrecorded.map(|error| format!("the end of the session is not recorded yet: {error}")));
        outcome.notes.iter_mut().for_each(|note| *note = audit.patterns.scrub(&*note));
        audit.patterns.replace(None);
        self.shared.outcome.get_or_init(|| outcome);
    }
}
