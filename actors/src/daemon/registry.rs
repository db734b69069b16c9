//! The actor that admits sessions, keeps their names unique, and stops the daemon when it is idle.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use airlock_policy::spec::SessionName;
use tokio::sync::{oneshot, watch};

use crate::services::Services;
use crate::session::{self, Admission, SessionHandle, Started};
use crate::supervision::{ActorError, Address, Node, Reason, Role, Worker};

/// How many of one owner's kept sessions can still be read after they have ended.
const MAX_ENDED_PER_OWNER: usize = 32;

/// Why a session was not admitted or renamed.
#[derive(Debug, thiserror::Error)]
pub enum AdmissionError {
    /// The daemon is stopping. The launcher then starts a new daemon.
    #[error("the daemon is stopping")]
    Closing,
    /// A live session has this name.
    #[error("a session named {0} is running; choose another name, or revoke that session")]
    NameTaken(String),
    /// Only a live session can be renamed.
    #[error("the session has ended and cannot be renamed; name a new session with --name")]
    Ended,
    /// The session's actor could not be started.
    #[error("cannot start the session: {0}")]
    Failed(ActorError),
}

pub enum RegistryMessage {
    Admit(Admission, oneshot::Sender<Result<Started, AdmissionError>>),
    List(oneshot::Sender<Vec<SessionHandle>>),
    Count(oneshot::Sender<usize>),
    /// The kept sessions that have ended recently, followed by the live sessions.
    ListWithEnded(oneshot::Sender<Vec<SessionHandle>>),
    Rename(Box<SessionHandle>, SessionName, oneshot::Sender<Result<(), AdmissionError>>),
    /// Stop the daemon unless it has sessions. The reply is the number of sessions.
    StopIfIdle(oneshot::Sender<usize>),
    /// Keep the daemon running even when it has no sessions.
    DisableIdleExit,
}

pub struct Registry {
    services: Services,
    sessions: Vec<SessionHandle>,
    ended: VecDeque<SessionHandle>,
    /// The time until the daemon exits. `None` while there are sessions, or if idle exit is disabled.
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

    async fn admit(&mut self, this: &Arc<Node>, admission: Admission) -> Result<Started, AdmissionError> {
        if this.reason().is_some() {
            return Err(AdmissionError::Closing);
        }
        if let Some(name) = &admission.spec.name {
            self.check_name_unused(name)?;
        }
        let started =
            session::start(this, &self.services, admission).await.map_err(AdmissionError::Failed)?;
        self.sessions.push(started.handle.clone());
        self.countdown.send_replace(None);
        Ok(started)
    }

    fn check_name_unused(&self, name: &SessionName) -> Result<(), AdmissionError> {
        let is_taken = self.sessions.iter().any(|live| live.name().as_ref() == Some(name));
        if is_taken { Err(AdmissionError::NameTaken(name.as_str().to_owned())) } else { Ok(()) }
    }

    async fn rename(&self, session: &SessionHandle, name: SessionName) -> Result<(), AdmissionError> {
        if session.node().is_done() {
            return Err(AdmissionError::Ended);
        }
        if session.name().as_ref() != Some(&name) {
            self.check_name_unused(&name)?;
            session.set_name(name).await;
        }
        Ok(())
    }

    /// Removes the sessions that have ended from `sessions`, and adds the kept sessions among them to `ended`.
    fn collect_ended(&mut self) {
        let ended = self.sessions.extract_if(.., |session| session.node().is_done());
        for session in ended.filter(SessionHandle::is_kept) {
            let has_same_owner = |other: &SessionHandle| other.owner() == session.owner();
            if self.ended.iter().filter(|other| has_same_owner(other)).count() >= MAX_ENDED_PER_OWNER
                && let Some(oldest) = self.ended.iter().position(has_same_owner)
            {
                self.ended.remove(oldest);
            }
            self.ended.push_back(session);
        }
    }
}

async fn stop_when_idle(
    registry: Address<RegistryMessage>,
    mut countdown: watch::Receiver<Option<Duration>>,
) -> Result<(), ActorError> {
    loop {
        let time_left = *countdown.borrow_and_update();
        match tokio::time::timeout(time_left.unwrap_or(Duration::MAX), countdown.changed()).await {
            // The countdown was restarted or cancelled.
            Ok(Ok(())) => {}
            // The registry has stopped.
            Ok(Err(_)) => return Ok(()),
            Err(_) if time_left.is_none() => {}
            Err(_) => {
                if registry.ask(RegistryMessage::StopIfIdle).await.unwrap_or(0) == 0 {
                    return Ok(());
                }
            }
        }
    }
}

impl Worker for Registry {
    type Message = RegistryMessage;
    const ROLE: Role = Role::SessionRegistry;

    async fn begin(&mut self, this: &Address<RegistryMessage>) -> Result<(), ActorError> {
        this.node().spawn(stop_when_idle(this.clone(), self.countdown.subscribe()));
        Ok(())
    }

    async fn handle(
        &mut self,
        this: &Address<RegistryMessage>,
        message: RegistryMessage,
    ) -> Result<(), ActorError> {
        self.collect_ended();
        // A reply fails only if the requester is gone. A session whose launcher is gone must be stopped.
        match message {
            RegistryMessage::Admit(admission, reply) => {
                if let Err(Ok(orphan)) = reply.send(self.admit(this.node(), admission).await) {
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
            RegistryMessage::StopIfIdle(reply) => {
                if self.sessions.is_empty() {
                    this.node().stop_parent(Reason::DaemonStopped);
                }
                reply.send(self.sessions.len()).ok();
            }
            RegistryMessage::DisableIdleExit => {
                self.idle_exit = None;
                self.countdown.send_replace(None);
            }
        }
        Ok(())
    }

    fn child_ended(&mut self) {
        self.collect_ended();
        if self.sessions.is_empty() {
            self.countdown.send_replace(self.idle_exit);
        }
    }
}
