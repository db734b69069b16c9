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
/// How often a file with the name of a secret is examined while it is open for writing.
const OPEN_FILES_INTERVAL: Duration = Duration::from_millis(100);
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
    /// Whether the latest scan has left files that are open for writing.
    has_open_files: bool,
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
            let (has_deferred, has_open_files) = (scanner.has_deferred(), scanner.has_open_files());
            let state = BlockingDrop::new(Arc::new(Mutex::new((scanner, subscription))));
            io::Result::Ok(Self { state, changes, file_names, has_deferred, has_open_files })
        };
        Ok(unblock(start).await.context(WATCH_OPERATION)?)
    }

    /// Returns what a scan must cover after `change`. Subscribes again if the watcher was lost.
    async fn scope_after(
        &self,
        watcher: &Service<Subscribe>,
        change: PathChange,
    ) -> Result<(ScanScope, Option<Subscription>), SetupError> {
        Ok(match change {
            PathChange::Paths(paths) => (ScanScope::Changed(paths), None),
            PathChange::All => (ScanScope::All, None),
            PathChange::WatcherLost => {
                (ScanScope::All, Some(subscribe(watcher, &self.changes, &self.file_names).await?))
            }
        })
    }

    /// Returns the paths to protect, and the roots that were moved.
    async fn scan(
        &mut self,
        scope: ScanScope,
        renewed: Option<Subscription>,
    ) -> Result<(Vec<GuardedPath>, Vec<MovedRoot>), SetupError> {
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
            scanner.scan(scope, subscription).map(|found| (found, moved_roots, scanner.has_open_files()))
        };
        let (found, moved_roots, has_open_files) = unblock(scan).await.context(WATCH_OPERATION)?;
        self.has_open_files = has_open_files;
        Ok((found, moved_roots))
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
    /// Examine the files that were open for writing.
    OpenFiles,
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
    /// Whether [`PathGuardMessage::OpenFiles`] is on its way.
    is_open_files_scan_scheduled: bool,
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
            is_open_files_scan_scheduled: false,
        }
    }

    fn schedule_open_files_scan(&mut self, this: &Address<PathGuardMessage>) {
        if self.watch.has_open_files && !std::mem::replace(&mut self.is_open_files_scan_scheduled, true) {
            send_after(this, OPEN_FILES_INTERVAL, PathGuardMessage::OpenFiles);
        }
    }

    /// Protects the paths in `scope` again, and returns those that were unprotected.
    async fn protect(
        &mut self,
        scope: ScanScope,
        renewed: Option<Subscription>,
    ) -> Result<Vec<GuardedPath>, ActorError> {
        let (found, moved_roots) = self.watch.scan(scope, renewed).await?;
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

fn send_after(guard: &Address<PathGuardMessage>, delay: Duration, message: PathGuardMessage) {
    let address = guard.clone();
    guard.node().spawn(async move {
        tokio::time::sleep(delay).await;
        // The send fails only if the actor has stopped.
        address.tell(message).ok();
        Ok(())
    });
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
        if self.watch.has_deferred {
            send_after(this, DEFERRED_SCAN_DELAY, PathGuardMessage::Deferred);
        }
        self.schedule_open_files_scan(this);
        Ok(())
    }

    async fn handle(
        &mut self,
        this: &Address<PathGuardMessage>,
        request: PathGuardMessage,
    ) -> Result<(), ActorError> {
        let ((scope, renewed), done) = match request {
            PathGuardMessage::Changed(change, done) => {
                (self.watch.scope_after(&self.services.watcher, change).await?, Some(done))
            }
            PathGuardMessage::Deferred => ((ScanScope::Deferred, None), None),
            PathGuardMessage::OpenFiles => {
                self.is_open_files_scan_scheduled = false;
                ((ScanScope::OpenFiles, None), None)
            }
        };
        let repaired =
            timeout(SCAN_TIMEOUT, self.protect(scope, renewed)).await.map_err(|_| ScanTimedOut)??;
        self.schedule_open_files_scan(this);
        for guarded in repaired {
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
