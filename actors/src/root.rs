//! The root of the tree, which starts the daemon's own actors and restarts them.

use std::collections::HashMap;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::AbsPath;
use airlock_proxy::{FdBudget, FdShare};
use futures_util::future::BoxFuture;
use rustix::process::{Resource, getrlimit};
use tokio::sync::oneshot;

use crate::audit::{Audit, Event, Logs};
use crate::boundary::Backends;
use crate::control::{ControlListener, Serve};
use crate::outcome::Notes;
use crate::path_watcher::{PathWatcher, Subscribe};
use crate::registry::Registry;
use crate::scratch::ScratchSpace;
use crate::spares::{Spares, SparesMessage};
use crate::spawner::{self, Spawner};
use crate::supervision::{self, Address, Fault, Node, Role, Service, Worker};
use crate::{Daemon, unblock};

/// Says whether the state directory at the daemon's path is still this daemon's. It may block.
pub type StateCheck = Arc<dyn Fn() -> bool + Send + Sync>;

/// What a daemon is started with.
pub struct Config {
    /// The state directory, without symlinks.
    pub state_dir: AbsPath,
    /// Once this fails, the daemon writes no log there.
    pub owns_state_dir: StateCheck,
    /// A short path that no sandbox sees.
    pub short_folder: AbsPath,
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
    pub watcher: Service<Subscribe>,
    pub backends: Backends,
    pub scratch: ScratchSpace,
    pub budget: Arc<FdBudget>,
    /// Each session has its own.
    pub share: Arc<FdShare>,
    pub newest_landlock: u32,
    pub state_dir: AbsPath,
    /// What the last daemon's sessions had to tell their user. The next session takes it over.
    pub left_notes: Notes,
}

impl Daemon {
    /// Starts the tree, up to the session registry; [`Self::listen`] then lets clients in. It blocks, so it is not for a tokio worker.
    pub async fn start(config: Config) -> Result<Self, Fault> {
        airlock_sandbox::sys::limit_kept_memory();
        let logs = Logs::open(&config.state_dir, config.largest_log, &config.owns_state_dir)
            .map_err(|error| format!("cannot open the audit log in {}: {error}", config.state_dir))?;
        let scratch = ScratchSpace::new(config.short_folder.clone(), &config.state_dir);
        let root =
            Root { config, audit: Audit::new(logs), scratch, running: None, restarters: HashMap::new() };
        let root = supervision::start_root(root).await?;
        root.ask(RootMessage::Start).await?
    }

    /// Starts an actor under the root. If its role is one that is restarted, the root calls `build` again after a failure.
    pub async fn start_service<W: Worker>(
        &self,
        build: impl Fn(&Arc<Node>) -> Result<W, Fault> + Send + Sync + 'static,
    ) -> Result<Service<W::Message>, Fault> {
        let (registered, service) = oneshot::channel();
        let start: StartService = Box::new(move |root| {
            Box::pin(async move {
                let service = Service::new(supervision::start(&root, "", &build).await?);
                registered.send(service.clone()).ok();
                let build = Arc::new(build);
                let restart: RestartService = Box::new(move |root| {
                    let (service, build) = (service.clone(), build.clone());
                    Box::pin(async move {
                        service.replace(supervision::start(&root, "", &*build).await?);
                        Ok(())
                    })
                });
                Ok(restart)
            })
        });
        self.root.ask(|reply| RootMessage::StartService(W::ROLE, start, reply)).await??;
        Ok(service.await?)
    }

    /// Starts to accept clients on the bound control socket. `serve` runs once for each client.
    pub async fn listen(&self, socket: Arc<UnixListener>, serve: Serve) -> Result<(), Fault> {
        let daemon = self.clone();
        let build = move |_: &Arc<Node>| {
            Ok(ControlListener { socket: socket.clone(), daemon: daemon.clone(), serve: serve.clone() })
        };
        self.start_service(build).await.map(drop)
    }
}

type RestartService = Box<dyn Fn(Arc<Node>) -> BoxFuture<'static, Result<(), Fault>> + Send + Sync>;
type StartService = Box<dyn FnOnce(Arc<Node>) -> BoxFuture<'static, Result<RestartService, Fault>> + Send>;

pub(crate) enum RootMessage {
    /// Start the actors that sessions need.
    Start(oneshot::Sender<Result<Daemon, Fault>>),
    /// Start one more child, and keep the function that restarts it.
    StartService(Role, StartService, oneshot::Sender<Result<(), Fault>>),
}

struct Root {
    restarters: HashMap<Role, RestartService>,
    config: Config,
    audit: Audit,
    scratch: ScratchSpace,
    running: Option<Services>,
}

impl Root {
    /// The audit log comes first.
    async fn start_children(&mut self, address: &Address<RootMessage>) -> Result<Daemon, Fault> {
        let me = address.node();
        supervision::start(me, "", |_| Ok(self.audit.sink())).await?;
        let budget = FdBudget::new(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX));
        let spawner = Service::new(Spawner::start(me).await?);
        let services = Services {
            backends: Backends::default(),
            scratch: self.scratch.clone(),
            share: budget.share(),
            budget,
            audit: self.audit.clone(),
            spares: Service::new(supervision::start(me, "", |_| Ok(Spares::new(&spawner))).await?),
            spawner,
            watcher: Service::new(supervision::start(me, "", |_| PathWatcher::new()).await?),
            newest_landlock: self.config.newest_landlock,
            state_dir: self.config.state_dir.clone(),
            left_notes: Notes::default(),
        };
        crate::agent_state::save_left(&services.state_dir, &services.left_notes).await?;
        let state_dir = services.state_dir.clone();
        unblock(move || crate::session_folder::remove_leftovers(&state_dir)).await;
        services
            .audit
            .record(Event::DaemonStart { pid: std::process::id(), version: env!("CARGO_PKG_VERSION") })
            .await?;
        let registry =
            supervision::start(me, "", |_| Ok(Registry::new(services.clone(), self.config.idle_exit)))
                .await?;
        let daemon = Daemon { root: address.clone(), registry, audit: services.audit.clone() };
        self.running = Some(services);
        Ok(daemon)
    }
}

impl Worker for Root {
    type Message = RootMessage;
    const ROLE: Role = Role::Root;

    async fn handle(&mut self, me: &Address<RootMessage>, message: RootMessage) -> Result<(), Fault> {
        let is_delivered = match message {
            RootMessage::Start(reply) => reply.send(self.start_children(me).await).is_ok(),
            RootMessage::StartService(role, start, reply) => {
                let started = start(me.node().clone()).await;
                reply.send(started.map(|restart| drop(self.restarters.insert(role, restart)))).is_ok()
            }
        };
        if is_delivered { Ok(()) } else { Err("the start of the daemon was abandoned".into()) }
    }

    async fn restart(&mut self, me: &Arc<Node>, role: Role, cause: &str) -> Result<(), Fault> {
        let services = self.running.as_ref().ok_or("the daemon had not started")?;
        match role {
            Role::AuditSink => drop(supervision::start(me, "", |_| Ok(self.audit.sink())).await?),
            Role::Spawner => services.spawner.replace(Spawner::start(me).await?),
            Role::Spares => services
                .spares
                .replace(supervision::start(me, "", |_| Ok(Spares::new(&services.spawner))).await?),
            Role::PathWatcher => {
                services.watcher.replace(supervision::start(me, "", |_| PathWatcher::new()).await?)
            }
            other => match self.restarters.get(&other) {
                Some(restart) => restart(me.clone()).await?,
                None => return Err(format!("cannot restart {other:?}").into()),
            },
        }
        services.audit.note(Event::ActorRestart { role, cause: cause.to_owned() }).await;
        Ok(())
    }
}
