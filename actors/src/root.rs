//! The root of the tree, and the operations that every front end translates to.

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use airlock_proxy::{Budget, Share};
use airlock_sandbox::AbsPath;
use rustix::process::{Resource, getrlimit};
use tokio::sync::oneshot;

use crate::audit::{Audit, AuditMessage, AuditSink, Event, Ledger};
use crate::boundary::Backends;
use crate::control::{ControlListener, Serve};
use crate::path_watcher::{PathWatcher, WatcherMessage};
use crate::registry::{Registry, RegistryMessage};
use crate::scratch::ScratchSpace;
use crate::spares::{Spares, SparesMessage};
use crate::spawner::{self, Spawner};
use crate::supervision::{self, Address, Fault, Node, Reason, Role, Service, Worker};
use crate::{Admission, AdmissionError, SessionHandle, SessionName, Started};

/// What a daemon is started with.
pub struct Config {
    /// The state directory, without symlinks.
    pub state_dir: AbsPath,
    /// A short path that no sandbox sees.
    pub short_folder: AbsPath,
    /// The bound control socket.
    pub socket: Arc<UnixListener>,
    /// What serves each of its clients.
    pub serve: Serve,
    /// How long to stay without sessions; `None` is for ever.
    pub idle_exit: Option<Duration>,
    /// The size at which the audit log is rotated.
    pub largest_log: u64,
    /// The newest version of Landlock to use.
    pub newest_landlock: u32,
}

/// The daemon's actors that sessions call on.
#[derive(Clone)]
pub(crate) struct Services {
    pub audit: Audit,
    pub spawner: Service<spawner::Request>,
    pub spares: Service<SparesMessage>,
    pub watcher: Service<WatcherMessage>,
    pub backends: Backends,
    pub scratch: ScratchSpace,
    pub budget: Arc<Budget>,
    /// Each session has its own.
    pub share: Arc<Share>,
    pub newest_landlock: u32,
    pub state_dir: AbsPath,
}

/// A running tree.
#[derive(Clone)]
pub struct Daemon {
    root: Arc<Node>,
    registry: Address<RegistryMessage>,
    audit: Audit,
}

impl Daemon {
    /// Starts the tree, and returns once it serves clients.
    pub async fn start(config: Config) -> Result<Self, Fault> {
        let ledger =
            Ledger::open(&config.state_dir).map_err(|error| format!("cannot open the audit log: {error}"))?;
        let root = supervision::start_root(Root { config, ledger, running: None }).await?;
        root.ask(|reply| reply).await?
    }

    /// The root actor.
    pub fn root(&self) -> &Arc<Node> {
        &self.root
    }

    /// Starts a session.
    pub async fn run(&self, admission: Admission) -> Result<Started, AdmissionError> {
        self.registry
            .ask(|reply| RegistryMessage::Admit(admission, reply))
            .await
            .unwrap_or(Err(AdmissionError::Closing))
    }

    /// Gives a session a name that no live one has.
    pub async fn rename(&self, session: &SessionHandle, name: SessionName) -> Result<(), AdmissionError> {
        let rename = |reply| RegistryMessage::Rename(Box::new(session.clone()), name, reply);
        self.registry.ask(rename).await.unwrap_or(Err(AdmissionError::Closing))
    }

    /// The kept sessions that have ended lately, and then the live ones.
    pub async fn sessions_with_ended(&self) -> Vec<SessionHandle> {
        self.registry.ask(RegistryMessage::ListWithEnded).await.unwrap_or_default()
    }

    /// The live sessions, oldest first. A daemon whose registry has stopped has none.
    pub async fn sessions(&self) -> Vec<SessionHandle> {
        self.registry.ask(RegistryMessage::List).await.unwrap_or_default()
    }

    /// How many of those there are.
    pub async fn count(&self) -> usize {
        self.registry.ask(RegistryMessage::Count).await.unwrap_or_default()
    }

    /// Stops the daemon if it has no sessions, and returns how many it has.
    pub async fn retire_if_idle(&self) -> usize {
        self.registry.ask(RegistryMessage::RetireIfIdle).await.unwrap_or_default()
    }

    /// Returns once the record is written. What needs a record must not happen if this fails.
    pub async fn record(&self, event: Event) -> io::Result<()> {
        self.audit.record(event).await
    }

    /// Has an actor of its own do `work`, which starts an agent's turns and reads their output.
    pub async fn oversee(
        &self,
        run: &str,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> Result<(), Fault> {
        let start = |node: &Arc<Node>| {
            let actor = node.clone();
            node.spawn(async move {
                work.await;
                actor.stop(Reason::Finished);
                Ok(())
            });
            Ok(AgentRun)
        };
        supervision::start(&self.root, run, start).await.map(drop)
    }

    /// Keeps the daemon up when it is idle.
    pub fn stay_up(&self) -> io::Result<()> {
        Ok(self.registry.tell(RegistryMessage::StayUp)?)
    }
}

struct AgentRun;

impl Worker for AgentRun {
    type Message = ();
    const ROLE: Role = Role::AgentRun;
}

struct Root {
    config: Config,
    ledger: Ledger,
    running: Option<(Services, Daemon)>,
}

impl Root {
    /// The reverse of the stop order: the log first, clients last.
    async fn start_children(&mut self, me: &Arc<Node>) -> Result<Daemon, Fault> {
        let sink = self.open_log(me).await?;
        let budget = Budget::new(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX));
        let spawner = Service::new(supervision::start(me, "", Spawner::new).await?);
        let services = Services {
            backends: Backends::default(),
            scratch: ScratchSpace::new(self.config.short_folder.clone(), &self.config.state_dir),
            share: budget.share(),
            budget,
            audit: Audit::new(sink),
            spares: Service::new(supervision::start(me, "", |_| Ok(Spares::new(&spawner))).await?),
            spawner,
            watcher: Service::new(supervision::start(me, "", |_| PathWatcher::new()).await?),
            newest_landlock: self.config.newest_landlock,
            state_dir: self.config.state_dir.clone(),
        };
        crate::session_folder::remove_leftovers(&services.state_dir);
        services
            .audit
            .record(Event::DaemonStart { pid: std::process::id(), version: env!("CARGO_PKG_VERSION") })
            .await?;
        let registry =
            supervision::start(me, "", |_| Ok(Registry::new(services.clone(), self.config.idle_exit)))
                .await?;
        let daemon = Daemon { root: me.clone(), registry, audit: services.audit.clone() };
        self.listen(me, &daemon).await?;
        self.running = Some((services, daemon.clone()));
        Ok(daemon)
    }

    async fn open_log(&self, me: &Arc<Node>) -> Result<Address<AuditMessage>, Fault> {
        supervision::start(me, "", |_| {
            AuditSink::open(&self.config.state_dir, self.config.largest_log, &self.ledger)
        })
        .await
    }

    async fn listen(&self, me: &Arc<Node>, daemon: &Daemon) -> Result<(), Fault> {
        let listener = ControlListener {
            socket: self.config.socket.clone(),
            daemon: daemon.clone(),
            serve: self.config.serve.clone(),
        };
        supervision::start(me, "", |_| Ok(listener)).await.map(drop)
    }
}

impl Worker for Root {
    /// Start the rest of the tree.
    type Message = oneshot::Sender<Result<Daemon, Fault>>;
    const ROLE: Role = Role::Root;

    async fn handle(&mut self, me: &Address<Self::Message>, reply: Self::Message) -> Result<(), Fault> {
        reply.send(self.start_children(me.node()).await).map_err(|_| "nobody waits for the daemon".into())
    }

    async fn restart(&mut self, me: &Arc<Node>, role: Role, cause: &str) -> Result<(), Fault> {
        let (services, daemon) = self.running.as_ref().ok_or("the daemon had not started")?;
        match role {
            Role::AuditSink => services.audit.sink.replace(self.open_log(me).await?),
            Role::Spawner => services.spawner.replace(supervision::start(me, "", Spawner::new).await?),
            Role::Spares => services
                .spares
                .replace(supervision::start(me, "", |_| Ok(Spares::new(&services.spawner))).await?),
            Role::PathWatcher => {
                services.watcher.replace(supervision::start(me, "", |_| PathWatcher::new()).await?)
            }
            Role::ControlListener => self.listen(me, daemon).await?,
            other => return Err(format!("cannot restart {other:?}").into()),
        }
        services.audit.note(Event::ActorRestart { role, cause: cause.to_owned() }).await;
        Ok(())
    }
}
