//! The actor that owns a session's stand-ins. It saves logins and settings as they change, and the rest at the end.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use airlock_base::{AbsPath, framing};
use airlock_policy::spec::StateSpec;
use airlock_sandbox::launch::{LockRequest, LockResponse};
use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::runtime::Handle;

use super::error::SeedError;
use super::file_watch::FileWatch;
use super::manifest::StandInPaths;
use super::provider_login::ProviderLogin;
use super::stand_in::StandIn;
use super::{files, recovery};
use crate::async_io::{Channel, try_unblock};
use crate::audit::SessionId;
use crate::outcome::{Notes, StateNote};
use crate::services::Services;
use crate::services::path_watcher::Subscribe;
use crate::supervision::{self, ActorError, Address, Node, Reason, Role, Service, Worker};

/// The shortest time between two saves while the session runs.
const MIN_SAVE_INTERVAL: Duration = Duration::from_millis(5);
/// Work that takes longer than this has parsed large files, so the allocator's free memory is released after it.
const LARGE_WORK_THRESHOLD: Duration = Duration::from_millis(10);

/// The actor's only message: the socket on which the sandbox's broker forwards the agent's lock calls.
pub struct ServeLocks(pub OwnedFd);

struct AgentState {
    stand_ins: Arc<OpenStandIns>,
    watcher: Service<Subscribe>,
    notes: Notes,
    /// Whether the agent uses locks, and no broker forwards them.
    has_unshared_locks: bool,
}

/// The stand-ins that are not closed yet.
///
/// Blocking work cannot be cancelled and may outlive the actor, so each piece of it takes the lock on its own thread.
#[derive(Default)]
struct OpenStandIns(Mutex<Vec<StandIn>>);

impl OpenStandIns {
    /// Runs `work` on a blocking thread.
    async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Vec<StandIn>) -> T + Send + 'static,
    ) -> io::Result<T> {
        let stand_ins = self.clone();
        try_unblock(move || {
            let start = Instant::now();
            let result = work(&mut stand_ins.0.lock());
            if start.elapsed() > LARGE_WORK_THRESHOLD {
                airlock_sandbox::sys::release_free_memory();
            }
            result
        })
        .await
    }
}

/// Closes the stand-ins that remain if the launch was cancelled or the actor was killed.
///
/// `BlockingDrop` is not suitable here. When the daemon exits, it runs the destructor on the calling thread, and a save
/// can hang on a dead mount.
impl Drop for OpenStandIns {
    fn drop(&mut self) {
        let remaining = std::mem::take(self.0.get_mut());
        // Without a runtime the daemon is exiting, and the next daemon saves the stand-ins.
        if !remaining.is_empty() && Handle::try_current().is_ok() {
            let notes = remaining.into_iter().flat_map(StandIn::close);
            drop(try_unblock(move || notes.for_each(|note| tracing::warn!("{note}"))));
        }
    }
}

/// The path of each folder on the host, and the folder that replaces it in the sandbox.
type Mounts = Vec<(AbsPath, AbsPath)>;

/// Creates a stand-in for each state folder, and starts the actor. Also returns the agent's login to its provider.
pub async fn start(
    session: &Arc<Node>,
    specs: Vec<StateSpec>,
    services: &Services,
    id: &SessionId,
    notes: &Notes,
) -> Result<(Address<ServeLocks>, Mounts, Option<Arc<ProviderLogin>>), ActorError> {
    let actor = AgentState {
        stand_ins: Arc::default(),
        watcher: services.watcher.clone(),
        notes: notes.clone(),
        has_unshared_locks: specs.iter().any(|spec| !spec.locks.0.is_empty()),
    };
    let (state_dir, id, notes) = (services.state_dir.clone(), id.clone(), notes.clone());
    let seed_all = move |stand_ins: &mut Vec<StandIn>| {
        for spec in specs {
            let location = StandInPaths::new(&state_dir, id.as_str(), &spec.folder);
            match recover_and_seed(spec, location, &notes) {
                Ok(stand_in) => stand_ins.push(stand_in),
                Err(error) => {
                    notes.extend(stand_ins.drain(..).flat_map(StandIn::close));
                    return Err(error);
                }
            }
        }
        let login = stand_ins.iter().find_map(|stand_in| stand_in.provider_login.clone());
        Ok((stand_ins.iter().flat_map(StandIn::mounts).collect(), login))
    };
    let (mounts, login) = actor.stand_ins.with(seed_all).await??;
    Ok((supervision::start(session, "", |_| Ok(actor)).await?, mounts, login))
}

/// Saves the stand-ins that earlier sessions have left for the same folder, and then creates the new one.
fn recover_and_seed(spec: StateSpec, location: StandInPaths, notes: &Notes) -> Result<StandIn, SeedError> {
    let _lock = files::lock(&spec.folder).map_err(SeedError::at(&spec.folder))?;
    notes.extend(recovery::recover_same_folder(&location));
    StandIn::seed(spec, location)
}

async fn save_on_change(stand_ins: Arc<OpenStandIns>, watcher: Service<Subscribe>) -> Result<(), ActorError> {
    let files = stand_ins.with(|all| all.iter().flat_map(StandIn::watched_files).collect()).await?;
    let mut watch = FileWatch::new(watcher, files);
    loop {
        watch.changed().await;
        let start = Instant::now();
        stand_ins.with(|all| all.iter_mut().for_each(StandIn::sync)).await?;
        // A session that keeps writing gets at most half of a thread's time.
        tokio::time::sleep(start.elapsed().max(MIN_SAVE_INTERVAL)).await;
    }
}

async fn serve_locks(mut broker: Channel, stand_ins: Arc<OpenStandIns>) -> io::Result<()> {
    loop {
        let (call, _) = broker.receiver.receive::<LockRequest>().await?;
        let result =
            stand_ins.with(move |all| all.iter_mut().find_map(|stand_in| stand_in.handle_lock_call(&call)));
        let response = match result.await? {
            None => LockResponse::NotShared,
            Some(Ok(())) => LockResponse::Done,
            Some(Err(error)) => {
                LockResponse::Failed(Errno::from_io_error(&error).unwrap_or(Errno::IO).raw_os_error())
            }
        };
        broker.sender.send(&response, &[]).await?;
    }
}

impl Worker for AgentState {
    type Message = ServeLocks;
    const ROLE: Role = Role::AgentState;

    async fn begin(&mut self, this: &Address<ServeLocks>) -> Result<(), ActorError> {
        this.node().spawn(save_on_change(self.stand_ins.clone(), self.watcher.clone()));
        Ok(())
    }

    async fn handle(
        &mut self,
        this: &Address<ServeLocks>,
        ServeLocks(socket): ServeLocks,
    ) -> Result<(), ActorError> {
        let serving = serve_locks(Channel::adopt(socket)?, self.stand_ins.clone());
        self.has_unshared_locks = false;
        this.node().spawn(async move {
            match serving.await {
                Err(error) if !framing::is_closed(&error) => Err(error.into()),
                _ => Ok(()),
            }
        });
        Ok(())
    }

    async fn finish(self, _: &Node, _: &Reason) {
        let Self { stand_ins, notes, has_unshared_locks, .. } = self;
        let close_all = move |all: &mut Vec<StandIn>| {
            if has_unshared_locks && all.iter().any(|stand_in| stand_in.has_renewed_login) {
                notes.add(StateNote::UnsharedLock);
            }
            notes.extend(all.drain(..).flat_map(StandIn::close));
        };
        if let Err(error) = stand_ins.with(close_all).await {
            tracing::error!("cannot save an agent's state, which its next launch will retry: {error}");
        }
    }
}
