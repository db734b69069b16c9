//! The actor that mounts more paths in a session's running sandbox.
//!
//! Each granted path gets its own `PathGuard` and `OverlayGuard`, which keep the secrets in it hidden.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::paths::real_path;
use airlock_base::resolve::resolve;
use airlock_base::{AbsPath, Context, IoError};
use airlock_policy::spec::PathGrant;
use airlock_sandbox::launch::{GrantMount, SetupError, ToHelper};
use airlock_sandbox::{
    Access, BackendSupport, GrantError, GrantPlanner, HostFacts, PathRule, PlannedGrant, View, Visibility,
};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::child::ChildMessage;
use super::overlay_guard::{OverlayGuard, OverlayState};
use super::path_guard::{GuardWatch, PathGuard};
use super::secret_search::SecretSearch;
use super::write_broker::BrokerMessage;
use crate::async_io::{BlockingDrop, unblock};
use crate::outcome::Notes;
use crate::services::{Services, spawner, workspace_locks};
use crate::supervision::{self, ActorError, Address, Node, Role, Worker};

/// How long a grant waits for the workspace's brokers, which an undo can keep paused.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a path was not granted.
#[derive(Debug, thiserror::Error)]
pub enum PathGrantError {
    #[error(transparent)]
    Plan(#[from] GrantError),
    #[error(transparent)]
    Io(#[from] IoError),
    #[error("{0}; a new session may be able to have the path")]
    Setup(#[from] SetupError),
    #[error("{0} is a symlink that the session can change; name the path that it leads to")]
    Symlink(AbsPath),
    /// The path may have been mounted without its protection, so this ends the session.
    #[error(transparent)]
    NoResponse(IoError),
}

/// For a sandbox that cannot be given a path: fails if a restart would refuse the grant too, and returns whether the
/// sandbox has the access already. This call blocks.
pub fn check_without_planner(grant: &PathGrant, view: &View) -> Result<bool, PathGrantError> {
    let PathRule { path, access, .. } = &grant.rule;
    let resolved = resolve(path).context(format_args!("look up {path}"))?;
    if let Some(link) = resolved.links.iter().find(|link| view.at(&link.path) == Visibility::Writable) {
        return Err(PathGrantError::Symlink(link.path.clone()));
    }
    if !resolved.kind.exists() {
        return Err(GrantError::Absent(path.clone()).into());
    }
    Ok(*access == Access::ReadOnly && grant.restrictions.is_empty() && view.at(&resolved.target).shows_host())
}

/// A grant that is planned, and has changed nothing yet.
pub struct PreparedGrant {
    planned: PlannedGrant,
    search: SecretSearch,
}

impl PreparedGrant {
    /// What the sandbox can access once the grant is applied.
    pub fn view(&self) -> &View {
        &self.planned.plan.view
    }
}

type Reply<T> = oneshot::Sender<Result<T, PathGrantError>>;

/// The sender must not prepare another grant before it has applied or dropped the last one.
pub enum PathGrantsMessage {
    /// The reply is `None` if the sandbox has the access already.
    Prepare(PathGrant, Reply<Option<Box<PreparedGrant>>>),
    Apply(Box<PreparedGrant>, Reply<()>),
}

pub struct PathGrants {
    pub planner: GrantPlanner,
    /// The sandbox's user and mount namespaces, and then each of its scratch file systems.
    pub fds: BlockingDrop<Vec<Arc<OwnedFd>>>,
    pub support: BackendSupport,
    pub workspace: AbsPath,
    pub session: Arc<Node>,
    pub child: Address<ChildMessage>,
    pub broker: Address<BrokerMessage>,
    pub services: Services,
    pub notes: Notes,
}

/// A grant whose mounts are in the sandbox.
struct Mounted {
    root: OwnedFd,
    scratch: OwnedFd,
    watch: Option<GuardWatch>,
    workspace_lock: OwnedFd,
}

impl PathGrants {
    async fn prepare(&self, grant: PathGrant) -> Result<Option<Box<PreparedGrant>>, PathGrantError> {
        let (mut planner, path) = (self.planner.clone(), grant.rule.path.clone());
        let mut planner = unblock(move || {
            let folder = real_path(&path)?;
            if folder.is_dir() {
                planner.policy.search_too(&folder);
            }
            Ok::<_, IoError>(planner)
        })
        .await?;
        let search = SecretSearch::open(&self.services, &planner.policy, &self.workspace).await?;
        let (support, landlock) = (self.support, self.services.newest_landlock);
        unblock(move || {
            let mut host = HostFacts::probe_with_max_landlock(landlock)
                .context("read this machine's mounts and sockets")?;
            support.describe_to(&mut host);
            // The search waits for the folders that the rules grant.
            planner.policy.rules.push(grant.rule.clone());
            search.add_to(&mut planner.policy, &host)?;
            planner.policy.rules.pop();
            let planned = planner.plan(&grant.rule, &grant.restrictions, &host)?;
            Ok(planned.map(|planned| Box::new(PreparedGrant { planned, search })))
        })
        .await
    }

    /// Until the broker has its new rules, it must serve no call. So the result has the workspace's exclusive lock.
    async fn mount(&self, planned: &mut PlannedGrant) -> Result<Mounted, PathGrantError> {
        let guard = planned.plan.guard.take();
        let watch = match guard.is_empty() {
            true => None,
            false => Some(GuardWatch::start(&self.services.watcher, guard).await?),
        };
        let operation = "wait for the workspace's other changes";
        let lock_file = self.services.workspace_locks.get(&self.workspace).context(operation)?;
        let lock =
            timeout(LOCK_TIMEOUT, unblock(move || workspace_locks::lock_exclusively(&lock_file))).await;
        let workspace_lock = lock.map_err(io::Error::from).flatten().context(operation)?.into();

        let PlannedGrant { plan, path, stub, .. } = planned;
        let mount = GrantMount { plan: plan.clone(), path: path.clone(), stub: stub.clone() };
        let request = ToHelper::MountGrant(Box::new(mount));
        let operation = format!("mount {path}");
        let (mut helper, _) =
            spawner::request(&self.services.spawner, request, &self.fds).await.context(&operation)?;
        let response = helper.receiver.receive::<Result<(), SetupError>>().await.context(&operation);
        let (result, fds) = response.map_err(PathGrantError::NoResponse)?;
        result?;
        let fds = fds.try_into().map_err(|_| io::ErrorKind::InvalidData).context(&operation);
        let [root, scratch] = fds.map_err(PathGrantError::NoResponse)?;
        Ok(Mounted { root, scratch, watch, workspace_lock })
    }

    /// Any failure here ends the session, which could otherwise use the path without its protection.
    async fn protect(&mut self, prepared: PreparedGrant, mounted: Mounted) -> Result<(), ActorError> {
        let PreparedGrant { planned: PlannedGrant { plan, writes, next, .. }, search } = prepared;
        let (root, scratch) = (Arc::new(mounted.root), Arc::new(mounted.scratch));
        if let Some(grant) = writes {
            let grant = Box::new(grant);
            self.broker.ask(|done| BrokerMessage::Grant(grant.clone(), root.clone(), done)).await?;
            self.child.tell(ChildMessage::GrantWrites(grant, mounted.workspace_lock))?;
        }
        let namespaces = self.fds[..2].to_vec();
        if !search.is_empty() {
            let state = Arc::new(OverlayState { search, mask: plan.live_mask.into(), layer: None });
            let fds = BlockingDrop::new([&namespaces[..], std::slice::from_ref(&scratch)].concat());
            let guard = OverlayGuard { state, fds, spawner: self.services.spawner.clone() };
            supervision::start(&self.session, "", |_| Ok(guard)).await?;
        }
        if let Some(watch) = mounted.watch {
            let guard = PathGuard::new(watch, namespaces, vec![root], &self.services, &self.notes);
            supervision::start(&self.session, "", |_| Ok(guard)).await?;
        }
        self.fds = BlockingDrop::new([&self.fds[..], &[scratch]].concat());
        self.planner = next;
        Ok(())
    }
}

impl Worker for PathGrants {
    type Message = PathGrantsMessage;
    const ROLE: Role = Role::PathGrants;

    async fn handle(
        &mut self,
        _: &Address<PathGrantsMessage>,
        message: PathGrantsMessage,
    ) -> Result<(), ActorError> {
        // A reply fails only if the requester is gone.
        match message {
            PathGrantsMessage::Prepare(grant, reply) => _ = reply.send(self.prepare(grant).await),
            PathGrantsMessage::Apply(mut prepared, reply) => match self.mount(&mut prepared.planned).await {
                Ok(mounted) => _ = reply.send(Ok(self.protect(*prepared, mounted).await?)),
                Err(PathGrantError::NoResponse(error)) => return Err(error.into()),
                Err(error) => _ = reply.send(Err(error)),
            },
        }
        Ok(())
    }
}
