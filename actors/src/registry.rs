//! The actor that admits sessions, names them, and knows when the daemon is idle.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use airlock_policy::spec::{SessionName, SessionSpec};
use airlock_proxy::LiveRules;
use airlock_sandbox::Backend;
use tokio::sync::{mpsc, oneshot, watch};

use crate::audit::Event;
use crate::root::Services;
use crate::session::{Pending, Session, Shared};
use crate::supervision::{self, Address, Fault, Node, Reason, Role, Worker};
use crate::{FirstLook, LastWords, SessionEvent, SessionHandle, SessionId, SessionInfo};

/// So many kept sessions of one owner can still be read once they have ended.
const MOST_ENDED: usize = 32;

/// A session to start.
pub struct Admission {
    /// What it runs and may reach.
    pub spec: Box<SessionSpec>,
    /// Its standard input, output and error.
    pub stdio: Vec<OwnedFd>,
    /// Who starts it, unless that is the command line.
    pub principal: Option<Principal>,
    /// What is added to its rules.
    pub first_look: FirstLook,
    /// What is added to its outcome.
    pub last_words: LastWords,
}

/// A caller other than the command line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Principal {
    /// What it is called in logs, and what its bounds are counted by.
    pub name: String,
    /// Whose sessions it sees and starts; `None` is the local owner.
    pub owner: Option<String>,
}

/// A session that was admitted, for its launcher.
pub struct Started {
    /// The session.
    pub handle: SessionHandle,
    /// What happens while it runs.
    pub events: mpsc::Receiver<SessionEvent>,
}

/// Why a session was not admitted.
#[derive(Debug, thiserror::Error)]
pub enum AdmissionError {
    /// The daemon is stopping. A launcher starts another.
    #[error("the daemon is stopping")]
    Closing,
    /// A live session has this name.
    #[error("a session named {0} is running; choose another name, or revoke that one")]
    NameTaken(String),
    /// Only a live session can be renamed.
    #[error("the session has ended, and keeps its name; name a new one with --name")]
    Ended,
    /// The session's actor could not be started.
    #[error("cannot start the session: {0}")]
    Failed(Fault),
}

pub enum RegistryMessage {
    Admit(Admission, oneshot::Sender<Result<Started, AdmissionError>>),
    List(oneshot::Sender<Vec<SessionHandle>>),
    Count(oneshot::Sender<usize>),
    /// The kept sessions that have ended lately, and then the live ones.
    ListWithEnded(oneshot::Sender<Vec<SessionHandle>>),
    Rename(Box<SessionHandle>, SessionName, oneshot::Sender<Result<(), AdmissionError>>),
    /// Stop the daemon, unless it has sessions; the answer is their number.
    RetireIfIdle(oneshot::Sender<usize>),
    /// Never stop for being idle.
    StayUp,
}

pub struct Registry {
    services: Services,
    sessions: Vec<SessionHandle>,
    ended: VecDeque<SessionHandle>,
    /// How long to go on without sessions; `None` while there are some, or for ever.
    countdown: watch::Sender<Option<Duration>>,
    idle_exit: Option<Duration>,
}

impl Registry {
    pub fn new(services: Services, idle_exit: Option<Duration>) -> Self {
        Self {
            services,
            sessions: Vec::new(),
            ended: VecDeque::new(),
            countdown: watch::Sender::new(idle_exit),
            idle_exit,
        }
    }

    async fn admit(&mut self, me: &Arc<Node>, admission: Admission) -> Result<Started, AdmissionError> {
        if me.reason().is_some() {
            return Err(AdmissionError::Closing);
        }
        admission.spec.name.iter().try_for_each(|name| self.check_free(name))?;
        let started = self.start(me, admission).await.map_err(AdmissionError::Failed)?;
        self.sessions.push(started.handle.clone());
        self.countdown.send_replace(None);
        Ok(started)
    }

    fn check_free(&self, name: &SessionName) -> Result<(), AdmissionError> {
        let is_taken = self.sessions.iter().any(|live| live.shared.name().as_ref() == Some(name));
        if is_taken { Err(AdmissionError::NameTaken(name.as_str().to_owned())) } else { Ok(()) }
    }

    async fn rename(&self, session: &SessionHandle, name: SessionName) -> Result<(), AdmissionError> {
        if session.node().is_done() {
            return Err(AdmissionError::Ended);
        }
        if session.shared.name().as_ref() != Some(&name) {
            self.check_free(&name)?;
            *session.shared.name() = Some(name.clone());
            session.audit.note(Event::SessionRename { name }).await;
        }
        Ok(())
    }

    fn sort_out_ended(&mut self) {
        let ended = self.sessions.extract_if(.., |session| session.node().is_done());
        for session in ended.filter(SessionHandle::is_kept) {
            let is_fellow = |other: &SessionHandle| other.info.owner == session.info.owner;
            if self.ended.iter().filter(|other| is_fellow(other)).count() >= MOST_ENDED {
                self.ended.iter().position(is_fellow).and_then(|oldest| self.ended.remove(oldest));
            }
            self.ended.push_back(session);
        }
    }

    async fn start(&self, me: &Arc<Node>, admission: Admission) -> Result<Started, Fault> {
        let Admission { spec, stdio, principal, first_look, last_words } = admission;
        // Until the secrets are known, no argument can be shown to hold none.
        let shown = spec.sandbox.argv.iter().take(if spec.secrets.is_empty() { usize::MAX } else { 1 });
        let shared = Arc::new(Shared::new(spec.name.clone(), spec.workspace.clone()));
        let info = SessionInfo {
            id: SessionId::random()?,
            name: spec.name.clone(),
            command: shown.map(|word| word.to_string_lossy().into_owned()).collect(),
            workspace: spec.workspace.to_string(),
            backend: spec.boundary.backend.map_or("auto", Backend::label).to_owned(),
            gaps: Vec::new(),
            state: String::new(),
            waiting: Vec::new(),
            terminal: None,
            client: principal.as_ref().map(|principal| principal.name.clone()),
            owner: principal.and_then(|principal| principal.owner),
            status: None,
            started: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
        };
        let network =
            LiveRules::new(spec.sandbox.network.clone(), Some(format!("airlock session allow {}", info.id)));
        let audit = self.services.audit.for_session(&info.id);
        let (send_event, events) = mpsc::channel(2);
        let services =
            Services { audit: audit.clone(), share: self.services.budget.share(), ..self.services.clone() };
        let pending =
            Pending { spec: *spec, network: network.clone(), stdio, first_look, events: send_event };
        let session = Session::new(info.clone(), shared.clone(), services, pending, last_words);
        let session = supervision::start(me, info.id.as_str(), |_| Ok(session)).await?;
        Ok(Started { handle: SessionHandle { info, shared, network, session, audit }, events })
    }
}

async fn retire_when_idle(
    registry: Address<RegistryMessage>,
    mut countdown: watch::Receiver<Option<Duration>>,
) -> Result<(), Fault> {
    loop {
        let time_left = *countdown.borrow_and_update();
        let changed = tokio::time::timeout(time_left.unwrap_or(Duration::MAX), countdown.changed()).await;
        let goes_on = match changed {
            Ok(changed) => changed.is_ok(),
            Err(_) => {
                time_left.is_none()
                    || registry.ask(RegistryMessage::RetireIfIdle).await.is_ok_and(|busy| busy > 0)
            }
        };
        if !goes_on {
            return Ok(());
        }
    }
}

impl Worker for Registry {
    type Message = RegistryMessage;
    const ROLE: Role = Role::SessionRegistry;

    async fn begin(&mut self, me: &Address<RegistryMessage>) -> Result<(), Fault> {
        me.node().spawn(retire_when_idle(me.clone(), self.countdown.subscribe()));
        Ok(())
    }

    async fn handle(&mut self, me: &Address<RegistryMessage>, message: RegistryMessage) -> Result<(), Fault> {
        self.sort_out_ended();
        // An asker that has gone needs no answer; but a session must not outlive its launcher.
        match message {
            RegistryMessage::Admit(admission, reply) => {
                if let Err(Ok(orphan)) = reply.send(self.admit(me.node(), admission).await) {
                    orphan.handle.node().stop(Reason::Disconnected);
                }
            }
            RegistryMessage::List(reply) => drop(reply.send(self.sessions.clone())),
            RegistryMessage::Count(reply) => drop(reply.send(self.sessions.len())),
            RegistryMessage::ListWithEnded(reply) => {
                drop(reply.send(self.ended.iter().chain(&self.sessions).cloned().collect()))
            }
            RegistryMessage::Rename(session, name, reply) => {
                drop(reply.send(self.rename(&session, name).await))
            }
            RegistryMessage::RetireIfIdle(reply) => {
                if self.sessions.is_empty() {
                    me.node().stop_parent(Reason::DaemonStopped);
                }
                reply.send(self.sessions.len()).ok();
            }
            RegistryMessage::StayUp => {
                self.idle_exit = None;
                self.countdown.send_replace(None);
            }
        }
        Ok(())
    }

    fn child_ended(&mut self) {
        self.sort_out_ended();
        if self.sessions.is_empty() {
            self.countdown.send_replace(self.idle_exit);
        }
    }
}
