//! The operations on a running daemon. The command line, MCP and the portal all translate to these.

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, OnceLock};

use airlock_policy::spec::SessionName;
use futures_util::future::{BoxFuture, join_all};

use super::control::{ClientHandler, ControlListener};
use super::registry::{AdmissionError, RegistryMessage};
use super::root::{self, Config, RootMessage, ServiceStarter};
use crate::async_io::Channel;
use crate::audit::{Audit, Event};
use crate::session::{Admission, SessionHandle, Started};
use crate::supervision::{self, ActorError, Address, Node, Service, SupervisionError, Worker};

/// Serves one client of the control socket. The client's `Connection` actor stops when the future completes.
pub type ConnectionHandler = Arc<dyn Fn(Daemon, Channel) -> BoxFuture<'static, io::Result<()>> + Send + Sync>;

/// A handle to a running supervisor tree.
#[derive(Clone)]
pub struct Daemon {
    root: Address<RootMessage>,
    registry: Address<RegistryMessage>,
    audit: Audit,
}

impl Daemon {
    /// Starts the root and the actors that sessions need. Call [`Self::listen`] afterwards to accept clients.
    ///
    /// This function blocks, so do not call it on a tokio worker thread.
    pub async fn start(config: Config) -> Result<Self, ActorError> {
        // After one large allocation, such as an agent's settings file, glibc would otherwise keep twice that size for
        // each thread for as long as the daemon runs.
        airlock_sandbox::sys::limit_kept_memory();
        let (root, audit) = root::start(config).await?;
        let registry = root.ask(RootMessage::StartChildren).await??;
        Ok(Self { root, registry, audit })
    }

    /// Starts an actor as a child of the root. Start at most one actor of each role.
    ///
    /// If the role's spec says to restart it, the root calls `build` again after each failure, and the returned
    /// [`Service`] then refers to the new instance. State that must survive a restart belongs in `build`'s captures.
    pub async fn start_service<W: Worker>(
        &self,
        build: impl Fn(&Arc<Node>) -> Result<W, ActorError> + Send + Sync + 'static,
    ) -> Result<Service<W::Message>, ActorError> {
        let service = Arc::new(OnceLock::new());
        let (build, slot) = (Arc::new(build), service.clone());
        let starter: ServiceStarter = Box::new(move |root| {
            let (build, slot) = (build.clone(), slot.clone());
            Box::pin(async move {
                let address = supervision::start(&root, "", &*build).await?;
                slot.get_or_init(|| Service::new(address.clone())).replace(address);
                Ok(())
            })
        });
        self.root.ask(|reply| RootMessage::StartService(W::ROLE, starter, reply)).await??;
        Ok(service.get().cloned().ok_or(SupervisionError::CannotRestart(W::ROLE))?)
    }

    /// Starts to accept clients on the bound control socket. `handler` runs once for each client of the daemon's user.
    pub async fn listen(
        &self,
        socket: Arc<UnixListener>,
        handler: ConnectionHandler,
    ) -> Result<(), ActorError> {
        let daemon = self.clone();
        let handler: ClientHandler = Arc::new(move |client| handler(daemon.clone(), client));
        let build =
            move |_: &Arc<Node>| Ok(ControlListener { socket: socket.clone(), handler: handler.clone() });
        self.start_service(build).await.map(drop)
    }

    /// The root actor's node. Stopping it stops the daemon.
    pub fn root(&self) -> &Arc<Node> {
        self.root.node()
    }

    /// Starts a session.
    pub async fn run(&self, admission: Admission) -> Result<Started, AdmissionError> {
        let admit = |reply| RegistryMessage::Admit(admission, reply);
        self.registry.ask(admit).await.unwrap_or(Err(AdmissionError::Closing))
    }

    /// Renames a session. The name must not belong to another live session.
    pub async fn rename(&self, session: &SessionHandle, name: SessionName) -> Result<(), AdmissionError> {
        let rename = |reply| RegistryMessage::Rename(Box::new(session.clone()), name, reply);
        self.registry.ask(rename).await.unwrap_or(Err(AdmissionError::Closing))
    }

    /// The kept sessions that have ended recently, followed by the live sessions.
    pub async fn sessions_with_ended(&self) -> Vec<SessionHandle> {
        locate_workspaces(self.registry.ask(RegistryMessage::ListWithEnded).await.unwrap_or_default()).await
    }

    /// The live sessions, oldest first. A daemon whose registry has stopped has none.
    pub async fn sessions(&self) -> Vec<SessionHandle> {
        locate_workspaces(self.registry.ask(RegistryMessage::List).await.unwrap_or_default()).await
    }

    /// The number of live sessions.
    pub async fn count(&self) -> usize {
        self.registry.ask(RegistryMessage::Count).await.unwrap_or_default()
    }

    /// Stops the daemon if it has no live session. Returns the number of live sessions.
    pub async fn stop_if_idle(&self) -> usize {
        self.registry.ask(RegistryMessage::StopIfIdle).await.unwrap_or_default()
    }

    /// Keeps the daemon running even when it has no sessions.
    pub fn disable_idle_exit(&self) -> io::Result<()> {
        Ok(self.registry.tell(RegistryMessage::DisableIdleExit)?)
    }

    /// Completes when the audit record is written. If this fails, the recorded action must not happen.
    pub async fn record(&self, event: Event) -> io::Result<()> {
        self.audit.record(event).await
    }

    /// Records an action that happens regardless. The record is queued at once, and written when the disk allows. The
    /// future waits a few seconds at most, and an error goes to the daemon's own log.
    pub fn record_or_log(&self, event: Event) -> impl Future<Output = ()> + use<> {
        self.audit.record_or_log(event)
    }
}

/// Updates the path of each workspace that has been renamed.
async fn locate_workspaces(sessions: Vec<SessionHandle>) -> Vec<SessionHandle> {
    join_all(sessions.iter().map(SessionHandle::locate_workspace)).await;
    sessions
}
