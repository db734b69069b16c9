//! The `Session` actor, which passes each message to the part of the session that handles it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use airlock_policy::spec::SessionSpec;
use airlock_proxy::LiveRules;
use airlock_sandbox::Backend;
use tokio::sync::mpsc;

use super::admission::{Admission, Principal};
use super::handle::{SessionHandle, Started};
use super::info::{PublishedSession, SessionInfo, SessionState};
use super::launch::{RunningSession, SessionLaunch};
use super::message::SessionMessage;
use super::report::Reporter;
use crate::audit::SessionId;
use crate::sandbox;
use crate::sandbox::child::ChildMessage;
use crate::sandbox::workspace::Workspace;
use crate::services::Services;
use crate::supervision::{self, ActorError, Address, Node, Reason, Role, Worker};

/// One slot for `SessionEvent::Started`, and one for a `SessionEvent::Stopped`.
const EVENT_SLOTS: usize = 2;

struct Session {
    published: Arc<PublishedSession>,
    /// `begin` consumes the launch.
    launch: Option<SessionLaunch>,
    /// Set once the command runs.
    running: Option<RunningSession>,
    reporter: Reporter,
}

/// Starts a session's actor, which then launches the command in the background.
pub async fn start(
    registry: &Arc<Node>,
    services: &Services,
    admission: Admission,
) -> Result<Started, ActorError> {
    let Admission { spec, stdio, principal, lease } = admission;
    let id = SessionId::random()?;
    let services = services.for_session(&id);
    let audit = services.audit.clone();
    let network = LiveRules::new(spec.sandbox.network.clone(), Some(format!("airlock session allow {id}")));
    let info = initial_info(id.clone(), &spec, principal);
    let published = Arc::new(PublishedSession::new(info, Workspace::new(spec.workspace.clone())));
    let (event_sender, events) = mpsc::channel(EVENT_SLOTS);
    let launch = SessionLaunch {
        spec: *spec,
        stdio,
        events: event_sender,
        network: network.clone(),
        services,
        published: published.clone(),
    };
    let reporter = Reporter::new(audit.clone(), published.clone(), lease);
    let session = Session { published: published.clone(), launch: Some(launch), running: None, reporter };
    let actor = supervision::start(registry, id.as_str(), |_| Ok(session)).await?;
    Ok(Started { handle: SessionHandle { actor, published, network, audit }, events })
}

fn initial_info(id: SessionId, spec: &SessionSpec, principal: Option<Principal>) -> SessionInfo {
    // Any argument could contain a secret, and none can be redacted until the secrets are read.
    let visible_arguments = if spec.secrets.is_empty() { usize::MAX } else { 1 };
    let command = spec.sandbox.argv.iter().take(visible_arguments);
    SessionInfo {
        id,
        name: spec.name.clone(),
        command: command.map(|argument| argument.to_string_lossy().into_owned()).collect(),
        workspace: spec.workspace.to_string(),
        backend: spec.isolation.backend.map_or("auto", Backend::label).to_owned(),
        gaps: Vec::new(),
        state: SessionState::Running,
        waiting: Vec::new(),
        terminal: None,
        client: principal.as_ref().map(|principal| principal.name.clone()),
        owner: principal.and_then(|principal| principal.owner),
        status: None,
        started: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
    }
}

impl Worker for Session {
    type Message = SessionMessage;
    const ROLE: Role = Role::Session;

    async fn begin(&mut self, this: &Address<SessionMessage>) -> Result<(), ActorError> {
        if let Some(launch) = self.launch.take() {
            self.running = sandbox::launch_or_stop(this.node(), launch.run(this, &mut self.reporter)).await;
        }
        self.published.is_launch_over.store(true, Ordering::Release);
        Ok(())
    }

    async fn handle(
        &mut self,
        _: &Address<SessionMessage>,
        message: SessionMessage,
    ) -> Result<(), ActorError> {
        let Some(RunningSession { child, dispatcher, policy }) = &mut self.running else { return Ok(()) };
        // A reply fails only if the requester is gone.
        match message {
            SessionMessage::Tools(request) => dispatcher.handle(policy.tools(), request).await?,
            // If the child has stopped, the requester sees that its reply channel was dropped.
            SessionMessage::Signal(number, reply) => _ = child.tell(ChildMessage::Signal(number, reply)),
            SessionMessage::AllowHost(host, reply) => _ = reply.send(policy.allow_host(host).await),
            SessionMessage::DenyHost(host, reply) => _ = reply.send(policy.deny_host(host)),
            SessionMessage::ReloadState(reply) => _ = reply.send(policy.reload_state().to_vec()),
            SessionMessage::PolicySnapshot(reply) => _ = reply.send(policy.snapshot()),
            SessionMessage::PrepareReload(reload, reply) => {
                _ = reply.send(policy.prepare_reload(*reload).await)
            }
            SessionMessage::CommitReload(reload, secrets, reply) => {
                reply.send(policy.commit_reload(*reload, secrets).await).ok();
            }
        }
        Ok(())
    }

    async fn finish(self, node: &Node, reason: &Reason) {
        let summary = self.running.as_ref().map(|running| running.policy.summary());
        let outcome = self.reporter.finish(node, reason, summary).await;
        self.published.outcome.get_or_init(|| outcome);
    }
}
