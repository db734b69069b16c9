//! The actor that keeps a sandbox's guarded paths protected when they appear or are replaced.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::{AbsPath, Context};
use airlock_sandbox::launch::{MovedRoot, Repaired, Repairs, SetupError, ToHelper};
use airlock_sandbox::{Guard, GuardScanner, Guarded, Protection, Scope};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::audit::Event;
use crate::blocking::{BlockingDrop, unblock};
use crate::outcome::Notes;
use crate::path_changes::{Change, PathChanges};
use crate::path_watcher::{Subscribe, Subscription};
use crate::root::Services;
use crate::spawner;
use crate::supervision::{Address, Fault, Node, Reason, Role, Service, Worker};

/// A command that ends sooner does not pay for watching all of a large workspace.
const DEFERRED_FOR: Duration = Duration::from_secs(1);
/// Nothing is protected again while a scan waits for a file system, so after this long the sandbox is ended.
const SCAN_TIME: Duration = Duration::from_secs(30);
/// How long the last scan may take, which is less than this actor's deadline.
const LAST_SCAN_TIME: Duration = Duration::from_secs(3);
const WATCHING: &str = "watch protected paths";

/// A guard with its watches.
pub struct Watch {
    /// It is locked only on threads that may block.
    state: BlockingDrop<Arc<Mutex<(GuardScanner, Subscription)>>>,
    changes: Arc<PathChanges>,
    file_names: Arc<BTreeSet<OsString>>,
    has_deferred: bool,
}

impl Watch {
    /// Call this before the mounts are made, so that no replacement goes unseen.
    pub async fn start(watcher: &Service<Subscribe>, guard: Guard) -> Result<Self, SetupError> {
        let (changes, file_names) = (Arc::<PathChanges>::default(), Arc::new(guard.file_names()));
        let mut subscription = subscribe(watcher, &changes, &file_names).await?;
        let start = move || {
            let mut scanner = GuardScanner::open(guard)?;
            if !scanner.follow_roots(&mut subscription)?.is_empty() {
                changes.add_all();
            }
            // A path can have appeared between the plan and the first watch.
            for appeared in
                scanner.scan(Scope::Launch, &mut subscription)?.into_iter().filter(|found| found.is_new)
            {
                changes.add(appeared.path);
            }
            let has_deferred = scanner.has_deferred();
            let state = BlockingDrop::new(Arc::new(Mutex::new((scanner, subscription))));
            io::Result::Ok(Self { state, changes, file_names, has_deferred })
        };
        Ok(unblock(start).await.context(WATCHING)?)
    }

    /// Without a change, it scans the folders that the launch left out. Also returns the roots that were moved.
    async fn scan(
        &self,
        watcher: &Service<Subscribe>,
        change: Option<Change>,
    ) -> Result<(Vec<Guarded>, Vec<MovedRoot>), SetupError> {
        let (scope, renewed) = match change {
            None => (Scope::Deferred, None),
            Some(Change::Paths(paths)) => (Scope::Changed(paths), None),
            Some(Change::All) => (Scope::All, None),
            Some(Change::WatcherLost) => {
                (Scope::All, Some(subscribe(watcher, &self.changes, &self.file_names).await?))
            }
        };
        let state = Arc::clone(&self.state);
        let scan = move || {
            let (scanner, subscription) = &mut *state.lock();
            if let Some(renewed) = renewed {
                *subscription = renewed;
            }
            let moved =
                matches!(scope, Scope::All).then(|| scanner.follow_roots(subscription)).transpose()?;
            scanner.scan(scope, subscription).map(|found| (found, moved.unwrap_or_default()))
        };
        Ok(unblock(scan).await.context(WATCHING)?)
    }
}

async fn subscribe(
    watcher: &Service<Subscribe>,
    changes: &Arc<PathChanges>,
    file_names: &Arc<BTreeSet<OsString>>,
) -> Result<Subscription, SetupError> {
    let request = |reply| Subscribe { changes: changes.clone(), file_names: file_names.clone(), reply };
    Ok(watcher.ask(request).await.context(WATCHING)?)
}

pub enum Scan {
    /// It is answered when the guard is ready for more.
    Changed(Change, oneshot::Sender<()>),
    Deferred,
}

pub struct PathGuard {
    pub watch: Watch,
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
    /// Returns the paths that were unprotected.
    async fn protect(&mut self, change: Option<Change>) -> Result<Vec<Guarded>, Fault> {
        let (found, moved_roots) = self.watch.scan(&self.services.watcher, change).await?;
        if found.is_empty() && moved_roots.is_empty() {
            return Ok(found);
        }
        let paths = found.iter().map(|guarded| guarded.repair.clone()).collect();
        let repairs = ToHelper::Repair(Repairs { paths, moved_roots });
        let fds = [&self.namespaces[..], &self.roots].concat();
        let (mut helper, _) = spawner::request(&self.services.spawner, repairs, &fds).await?;
        let results = helper.receiver.receive::<Result<Vec<Repaired>, SetupError>>().await?.0?;
        let mut repaired = Vec::new();
        for (guarded, result) in
            found.into_iter().zip(results).filter(|(_, result)| *result != Repaired::Absent)
        {
            self.protected.insert(guarded.path.clone());
            repaired.extend((result == Repaired::Now).then_some(guarded));
        }
        Ok(repaired)
    }

    fn report(&self, Guarded { host_name: path, is_new, repair, .. }: &Guarded) {
        let state = match repair.protection {
            Protection::Hidden => "hidden",
            Protection::ReadOnly => "read-only",
        };
        let change = if *is_new { "appeared" } else { "was replaced" };
        self.notes.add(format!(
            "{path} {change} during the session and was unprotected until Airlock made it {state}; check it if you did not expect that"
        ));
    }
}

impl Worker for PathGuard {
    type Message = Scan;
    const ROLE: Role = Role::PathGuard;

    async fn begin(&mut self, me: &Address<Scan>) -> Result<(), Fault> {
        if self.namespaces.is_empty() {
            return Ok(());
        }
        let (guard, changes) = (me.clone(), self.watch.changes.clone());
        me.node().spawn(async move {
            loop {
                let change = changes.take().await;
                if guard.ask(|done| Scan::Changed(change, done)).await.is_err() {
                    return Ok(());
                }
            }
        });
        if self.watch.has_deferred {
            let guard = me.clone();
            me.node().spawn(async move {
                tokio::time::sleep(DEFERRED_FOR).await;
                // A guard that has stopped needs no telling.
                guard.tell(Scan::Deferred).ok();
                Ok(())
            });
        }
        Ok(())
    }

    async fn handle(&mut self, _: &Address<Scan>, request: Scan) -> Result<(), Fault> {
        let (change, done) = match request {
            Scan::Changed(change, done) => (Some(change), Some(done)),
            Scan::Deferred => (None, None),
        };
        let stalled = |_| {
            format!(
                "a file system has not answered for {SCAN_TIME:?}, so changed paths cannot be protected again"
            )
        };
        for repaired in timeout(SCAN_TIME, self.protect(change)).await.map_err(stalled)?? {
            self.report(&repaired);
            self.services.audit.note(Event::PathProtect { path: repaired.host_name.to_string() }).await;
        }
        // The task that asked has ended only if this actor is stopping.
        done.map(|done| done.send(()));
        Ok(())
    }

    /// A symlink, or what appeared in the last moment, was never protected.
    async fn finish(self, _: &Node, _: &Reason) {
        let last_scan = self.watch.state.finish(|state| {
            let (scanner, _) = &mut *state.lock();
            (scanner.appeared(), scanner.unwatched())
        });
        let Ok((appeared, unwatched)) = timeout(LAST_SCAN_TIME, last_scan).await else {
            return self.notes.add(
                "a file system does not answer, so the workspace was not checked for new protected files"
                    .to_owned(),
            );
        };
        for Guarded { host_name: path, .. } in
            appeared.iter().filter(|new| !self.protected.contains(&new.path))
        {
            self.notes.add(format!(
                "{path} appeared during the session, unprotected; check it if you did not expect that"
            ));
        }
        if let Some(folder) = unwatched {
            self.notes.add(format!(
                "{folder}, and perhaps other folders, could not be watched, so a new .env file there stayed readable; \
                 the next session hides it"
            ));
        }
    }
}
