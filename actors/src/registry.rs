//! The actor that admits sessions, names them, and knows when the daemon is idle.

use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use airlock_proxy::LiveRules;
use airlock_sandbox::Backend;
use tokio::sync::{mpsc, oneshot, watch};

use crate::root::Services;
use crate::session::{Pending, Session};
use crate::supervision::{self, Address, Fault, Node, Reason, Role, Worker};
use crate::{Outcome, SessionEvent, SessionHandle, SessionId, SessionInfo, SessionSpec};

/// A session that was admitted, for its launcher.
pub struct Started {
    /// The session.
    pub handle: SessionHandle,
    /// What happens while it runs.
    pub events: mpsc::Receiver<SessionEvent>,
    /// How it ended.
    pub outcome: oneshot::Receiver<Outcome>,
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
    /// The session's actor could not be started.
    #[error("cannot start the session: {0}")]
    Failed(Fault),
}

pub enum RegistryMessage {
    Admit(Box<SessionSpec>, Vec<OwnedFd>, oneshot::Sender<Result<Started, AdmissionError>>),
    List(oneshot::Sender<Vec<SessionHandle>>),
    /// Stop the daemon, unless it has sessions; the answer is their number.
    RetireIfIdle(oneshot::Sender<usize>),
    /// Never stop for being idle.
    StayUp,
}

pub struct Registry {
    services: Services,
    sessions: Vec<SessionHandle>,
    /// How long to go on without sessions; `None` while there are some, or for ever.
    countdown: watch::Sender<Option<Duration>>,
    idle_exit: Option<Duration>,
}

impl Registry {
    pub fn new(services: Services, idle_exit: Option<Duration>) -> Self {
        Self { services, sessions: Vec::new(), countdown: watch::Sender::new(idle_exit), idle_exit }
    }

    async fn admit(
        &mut self,
        me: &Arc<Node>,
        spec: SessionSpec,
        stdio: Vec<OwnedFd>,
    ) -> Result<Started, AdmissionError> {
        if me.reason().is_some() {
            return Err(AdmissionError::Closing);
        }
        if let Some(name) =
            spec.name.as_ref().filter(|_| self.sessions.iter().any(|live| live.info.name == spec.name))
        {
            return Err(AdmissionError::NameTaken(name.as_str().to_owned()));
        }
        let started = self.start(me, spec, stdio).await.map_err(AdmissionError::Failed)?;
        self.sessions.push(started.handle.clone());
        self.countdown.send_replace(None);
        Ok(started)
    }

    async fn start(&self, me: &Arc<Node>, spec: SessionSpec, stdio: Vec<OwnedFd>) -> Result<Started, Fault> {
        // Until the secrets are known, no argument can be shown to hold none.
        let shown = spec.sandbox.argv.iter().take(if spec.secrets.is_empty() { usize::MAX } else { 1 });
        let settled = Arc::<OnceLock<_>>::default();
        let info = SessionInfo {
            id: SessionId::random()?,
            name: spec.name.clone(),
            command: shown.map(|word| word.to_string_lossy().into_owned()).collect(),
            workspace: spec.workspace.to_string(),
            backend: spec.boundary.backend.map_or("auto", Backend::label).to_owned(),
            gaps: Vec::new(),
            state: String::new(),
            waiting: Vec::new(),
            started: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
        };
        let network =
            LiveRules::new(spec.sandbox.network.clone(), Some(format!("airlock session allow {}", info.id)));
        let (audit, workspace) = (self.services.audit.for_session(&info.id), spec.workspace.clone());
        let ((send_event, events), (send_outcome, outcome)) = (mpsc::channel(2), oneshot::channel());
        let services =
            Services { audit: audit.clone(), share: self.services.budget.share(), ..self.services.clone() };
        let session = Session::new(
            info.clone(),
            services,
            Pending { spec, settled: settled.clone(), network: network.clone(), stdio, events: send_event },
            send_outcome,
        );
        let session = supervision::start(me, info.id.as_str(), |_| Ok(session)).await?;
        Ok(Started {
            handle: SessionHandle { info, settled, network, workspace, session, audit },
            events,
            outcome,
        })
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
        self.sessions.retain(|session| !session.node().is_done());
        // An asker that has gone needs no answer; but a session must not outlive its launcher.
        match message {
            RegistryMessage::Admit(spec, stdio, reply) => {
                if let Err(Ok(orphan)) = reply.send(self.admit(me.node(), *spec, stdio).await) {
                    orphan.handle.node().stop(Reason::Disconnected);
                }
            }
            RegistryMessage::List(reply) => drop(reply.send(self.sessions.clone())),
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
        self.sessions.retain(|session| !session.node().is_done());
        if self.sessions.is_empty() {
            self.countdown.send_replace(self.idle_exit);
        }
    }
}
