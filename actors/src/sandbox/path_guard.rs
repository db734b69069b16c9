//! The actor that keeps a sandbox's guarded paths hidden when they appear or are replaced.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::{AbsPath, Context};
use airlock_sandbox::launch::{MovedRoot, RepairOutcome, RepairRequest, SetupError, ToHelper};
use airlock_sandbox::{Guard, GuardScanner, GuardedPath, ScanScope};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::async_io::{BlockingDrop, unblock};
use crate::audit::Event;
use crate::outcome::{Note, Notes};
use crate::services::path_watcher::{PathChange, PathChanges, Subscribe, Subscription};
use crate::services::{Services, spawner};
use crate::supervision::{ActorError, Address, Node, Reason, Role, Service, Worker};

/// The deeper folders are watched only after this delay, so that a short command does not pay for watching a large
/// workspace.
const DEFERRED_SCAN_DELAY: Duration = Duration::from_secs(1);
/// The sandbox is ended if a scan takes longer than this, because no path can be protected again while the scan waits
/// for a file system.
const SCAN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the final scan may take. This is less than the actor's `stop_timeout`.
const FINAL_SCAN_TIMEOUT: Duration = Duration::from_secs(3);
const WATCH_OPERATION: &str = "watch protected paths";

#[derive(Debug, thiserror::Error)]
#[error("a file system has not responded for {SCAN_TIMEOUT:?}, so changed paths cannot be protected again")]
struct ScanTimedOut;

/// The scanner for a sandbox's protected paths, and its watches.
pub struct GuardWatch {
    /// Locked only on blocking threads.
    state: BlockingDrop<Arc<Mutex<(GuardScanner, Subscription)>>>,
    changes: Arc<PathChanges>,
    file_names: Option<Arc<BTreeSet<OsString>>>,
    has_deferred: bool,
}

impl GuardWatch {
    /// Call this before the mounts are made, so that no replacement goes unseen.
    pub async fn start(watcher: &Service<Subscribe>, guard: Guard) -> Result<Self, SetupError> {
        let (changes, file_names) = (Arc::<PathChanges>::default(), guard.file_names().map(Arc::new));
        let mut subscription = subscribe(watcher, &changes, &file_names).await?;
        let start = move || {
            let mut scanner = GuardScanner::open(guard)?;
            if !scanner.follow_roots(&mut subscription)?.is_empty() {
                changes.add_all();
            }
            // A path can have appeared between the plan and the first watch.
            for guarded in scanner.scan(ScanScope::Launch, &mut subscription)? {
                if guarded.is_new {
                    changes.add(guarded.path);
                }
            }
            let has_deferred = scanner.has_deferred();
            let state = BlockingDrop::new(Arc::new(Mutex::new((scanner, subscription))));
            io::Result::Ok(Self { state, changes, file_names, has_deferred })
        };
        Ok(unblock(start).await.context(WATCH_OPERATION)?)
    }

    /// Scans the paths that `change` affects, or the folders that the launch deferred if `change` is `None`. Returns
    /// the paths to protect, and the roots that were moved.
    async fn scan(
        &self,
        watcher: &Service<Subscribe>,
        change: Option<PathChange>,
    ) -> Result<(Vec<GuardedPath>, Vec<MovedRoot>), SetupError> {
        let (scope, renewed) = match change {
            None => (ScanScope::Deferred, None),
            Some(PathChange::Paths(paths)) => (ScanScope::Changed(paths), None),
            Some(PathChange::All) => (ScanScope::All, None),
            Some(PathChange::WatcherLost) => {
                (ScanScope::All, Some(subscribe(watcher, &self.changes, &self.file_names).await?))
            }
        };
        let state = Arc::clone(&self.state);
        let scan = move || {
            let (scanner, subscription) = &mut *state.lock();
            if let Some(renewed) = renewed {
                *subscription = renewed;
            }
            let moved_roots = if matches!(scope, ScanScope::All) {
                scanner.follow_roots(subscription)?
            } else {
                Vec::new()
            };
            scanner.scan(scope, subscription).map(|found| (found, moved_roots))
        };
        Ok(unblock(scan).await.context(WATCH_OPERATION)?)
    }
}

async fn subscribe(
    watcher: &Service<Subscribe>,
    changes: &Arc<PathChanges>,
    file_names: &Option<Arc<BTreeSet<OsString>>>,
) -> Result<Subscription, SetupError> {
    let request = |reply| Subscribe { changes: changes.clone(), file_names: file_names.clone(), reply };
    Ok(watcher.ask(request).await.context(WATCH_OPERATION)?)
}

pub enum PathGuardMessage {
    /// Paths have changed. The actor replies when it is ready for the next change.
    Changed(PathChange, oneshot::Sender<()>),
    /// Scan the folders that the launch deferred.
    Deferred,
}

pub struct PathGuard {
    pub watch: GuardWatch,
    /// The sandbox's user and mount namespaces. Without them nothing is protected again, and only the report remains.
    pub namespaces: Vec<Arc<OwnedFd>>,
    /// The guard's roots, as the sandbox has them mounted.
    pub roots: Vec<Arc<OwnedFd>>,
    pub services: Services,
    pub notes: Notes,
    /// The paths that were protected again, or were found protected under a new name.
    pub protected: BTreeSet<AbsPath>,
}

impl PathGuard {
    pub fn new(
        watch: GuardWatch,
        namespaces: Vec<Arc<OwnedFd>>,
        roots: Vec<Arc<OwnedFd>>,
        services: &Services,
        notes: &Notes,
    ) -> Self {
        Self {
            watch,
            namespaces,
            roots,
            services: services.clone(),
            notes: notes.clone(),
            protected: BTreeSet::new(),
        }
    }

    /// Protects the changed paths again, and returns those that were unprotected.
    async fn protect(&mut self, change: Option<PathChange>) -> Result<Vec<GuardedPath>, ActorError> {
        let (found, moved_roots) = self.watch.scan(&self.services.watcher, change).await?;
        if found.is_empty() && moved_roots.is_empty() {
            return Ok(found);
        }
        let paths = found.iter().map(|guarded| guarded.repair.clone()).collect();
        let repairs = ToHelper::Repair(RepairRequest { paths, moved_roots });
        let fds = [&self.namespaces[..], &self.roots].concat();
        let (mut helper, _) = spawner::request(&self.services.spawner, repairs, &fds).await?;
        let results = helper.receiver.receive::<Result<Vec<RepairOutcome>, SetupError>>().await?.0?;
        let mut repaired = Vec::new();
        for (guarded, result) in found.into_iter().zip(results) {
            if result == RepairOutcome::Absent {
                continue;
            }
            self.protected.insert(guarded.path.clone());
            if result == RepairOutcome::NewlyProtected {
                repaired.push(guarded);
            }
        }
        Ok(repaired)
    }
}

impl Worker for PathGuard {
    type Message = PathGuardMessage;
    const ROLE: Role = Role::PathGuard;

    async fn begin(&mut self, this: &Address<PathGuardMessage>) -> Result<(), ActorError> {
        if self.namespaces.is_empty() {
            return Ok(());
        }
        let (guard, changes) = (this.clone(), self.watch.changes.clone());
        this.node().spawn(async move {
            loop {
                let change = changes.take().await;
                if guard.ask(|done| PathGuardMessage::Changed(change, done)).await.is_err() {
                    return Ok(());
                }
            }
        });
        let changes = self.watch.changes.clone();
        this.node().spawn(async move {
            loop {
                changes.delay_writes().await;
            }
        });
        if self.watch.has_deferred {
            let guard = this.clone();
            this.node().spawn(async move {
                tokio::time::sleep(DEFERRED_SCAN_DELAY).await;
                // The send fails only if the actor has stopped.
                guard.tell(PathGuardMessage::Deferred).ok();
                Ok(())
            });
        }
        Ok(())
    }

    async fn handle(
        &mut self,
        _: &Address<PathGuardMessage>,
        request: PathGuardMessage,
    ) -> Result<(), ActorError> {
        let (change, done) = match request {
            PathGuardMessage::Changed(change, done) => (Some(change), Some(done)),
            PathGuardMessage::Deferred => (None, None),
        };
        for guarded in timeout(SCAN_TIMEOUT, self.protect(change)).await.map_err(|_| ScanTimedOut)?? {
            let GuardedPath { host_path: path, is_new, .. } = guarded;
            let event = Event::PathProtect { path: path.to_string() };
            self.notes.add(Note::PathProtected { path, is_new });
            self.services.audit.record_or_log(event).await;
        }
        // The reply fails only if this actor is stopping.
        if let Some(done) = done {
            done.send(()).ok();
        }
        Ok(())
    }

    /// Reports the paths that were never protected: symlinks, and paths that appeared just before the end.
    async fn finish(self, _: &Node, _: &Reason) {
        let final_scan = self.watch.state.finish(|state| {
            let (scanner, _) = &mut *state.lock();
            (scanner.created_paths(), scanner.unwatched())
        });
        let Ok((appeared, unwatched)) = timeout(FINAL_SCAN_TIMEOUT, final_scan).await else {
            return self.notes.add(Note::PathScanTimedOut);
        };
        for guarded in appeared.into_iter().filter(|guarded| !self.protected.contains(&guarded.path)) {
            self.notes.add(Note::PathUnprotected(guarded.host_path));
        }
        if let Some(folder) = unwatched {
            self.notes.add(Note::FolderNotWatched(folder));
        }
    }
}
