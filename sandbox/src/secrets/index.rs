//! A [`Search`] that a thread keeps up to date, and that many sandboxes share.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use airlock_base::AbsPath;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::file::{SecretFile, SecretFiles, SecretKind};
use super::scope::SearchScope;
use super::search::{Changes, Search};
use crate::sys::mount_table::MountTable;

/// How many entries a launch examines before it starts without the folders that are still pending.
const LAUNCH_BUDGET: usize = 40_000;
/// How many entries the thread examines before it lets a launch use the search.
const STEP_BUDGET: usize = 2000;
/// If more folders than this are pending, the folders above them are hidden instead.
const MAX_PENDING_PATHS: usize = 256;

/// Is told about the host's changes. It must not block.
pub trait IndexListener: Send + Sync {
    /// Called after each step of the search.
    fn changed(&self, changes: &Changes);
}

/// Which folders a launch cannot start without.
pub enum Needed<'a> {
    /// The sandbox cannot be given a folder later, so the whole tree must be searched.
    Everything,
    /// The sandbox's mounts. The folders above them must be listed, and so must the `writable` ones.
    Mounts {
        /// Every mount point.
        mount_points: &'a [AbsPath],
        /// The writable folders that no other search covers.
        writable: &'a [AbsPath],
    },
}

/// The secrets of one tree. Dropping the index ends its thread.
pub struct SecretIndex {
    scope: SearchScope,
    shared: Arc<Shared>,
    wake_up: UnixStream,
}

struct Shared {
    /// Taken while waiting for `search`, so that the thread cannot lock the search again before a launch gets it.
    turn: Mutex<()>,
    search: Mutex<Search>,
    listeners: Mutex<Vec<Weak<dyn IndexListener>>>,
    has_failed: AtomicBool,
}

impl SecretIndex {
    /// Creates an empty index, and starts its thread.
    pub fn start(scope: SearchScope) -> io::Result<Self> {
        let search = Search::new(scope.clone())?;
        let events = search.watches.readiness()?;
        let (wake_up, woken) = UnixStream::pair()?;
        wake_up.set_nonblocking(true)?;
        let shared = Arc::new(Shared {
            turn: Mutex::default(),
            search: Mutex::new(search),
            listeners: Mutex::default(),
            has_failed: AtomicBool::new(false),
        });
        let for_thread = shared.clone();
        std::thread::Builder::new().name("airlock-index".to_owned()).spawn(move || {
            if !matches!(catch_unwind(AssertUnwindSafe(|| for_thread.run(events, woken))), Ok(Ok(()))) {
                for_thread.has_failed.store(true, Ordering::Relaxed);
                for_thread.notify(&Changes { has_new_results: true, ..Changes::default() });
            }
        })?;
        Ok(Self { scope, shared, wake_up })
    }

    /// The tree of this index.
    pub fn scope(&self) -> &SearchScope {
        &self.scope
    }

    /// Whether the index no longer follows the host's changes, and must be replaced.
    pub fn has_failed(&self) -> bool {
        self.shared.has_failed.load(Ordering::Relaxed)
    }

    /// Tells `listener` about changes for as long as it exists.
    pub fn add_listener(&self, listener: Weak<dyn IndexListener>) {
        let mut listeners = self.shared.listeners.lock().unwrap_or_else(PoisonError::into_inner);
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(listener);
    }

    /// What a sandbox that starts now must not see. That includes the folders which are still pending after a bounded
    /// amount of work. This call blocks.
    pub fn secrets_for_launch(&self, needed: &Needed<'_>, table: &MountTable) -> io::Result<SecretFiles> {
        // A folder that contains a mount is rebuilt from its entries, so no entry can be added to it later.
        let host_mounts = table.entries.iter().map(|entry| &entry.mount_point);
        let host_mounts: Vec<&AbsPath> =
            host_mounts.filter(|path| path.is_beneath(&self.scope.root)).collect();
        let is_needed = |folder: &AbsPath| match needed {
            Needed::Everything => true,
            Needed::Mounts { mount_points, writable } => {
                *folder == self.scope.root
                    || mount_points.iter().any(|path| path.is_within(folder))
                    || writable.iter().any(|path| folder.is_within(path))
                    || folder
                        .parent()
                        .is_some_and(|parent| host_mounts.iter().any(|path| path.is_beneath(&parent)))
            }
        };
        let mut search = self.shared.lock()?;
        search.follow_changes()?;
        search.invalidate_unwatched(table);
        search.complete(is_needed);
        search.advance(LAUNCH_BUDGET);
        let mut secrets = search.found();
        let pending = merge_folders(search.pending().cloned().collect(), is_needed);
        secrets.extend(
            pending.into_iter().map(|folder| (folder, SecretFile::without_copy(SecretKind::Pending))),
        );
        match (&self.wake_up).write(&[0]) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(secrets),
        }
    }

    /// The secrets that are known now, and each pending folder. This call blocks.
    pub fn current_secrets(&self) -> io::Result<(SecretFiles, Vec<AbsPath>)> {
        let search = self.shared.lock()?;
        Ok((search.found(), search.pending().cloned().collect()))
    }
}

impl Shared {
    fn lock(&self) -> io::Result<MutexGuard<'_, Search>> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let search = self.search.lock().ok().filter(|_| !self.has_failed.load(Ordering::Relaxed));
        search.ok_or_else(|| io::Error::other("the search has stopped; start the session again"))
    }

    fn run(&self, events: Option<OwnedFd>, mut woken: UnixStream) -> io::Result<()> {
        let mut has_work = false;
        loop {
            let fds = [woken.as_fd()].into_iter().chain(events.as_ref().map(AsFd::as_fd));
            let mut fds: Vec<PollFd<'_>> =
                fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            let timeout = has_work.then(Timespec::default);
            rustix::io::retry_on_intr(|| poll(&mut fds, timeout.as_ref()))?;
            if !fds[0].revents().is_empty() && woken.read(&mut [0; 256])? == 0 {
                return Ok(());
            }
            let mut search = self.lock()?;
            search.follow_changes()?;
            if cfg!(target_os = "linux") && search.has_work() {
                search.note_mounts(&MountTable::read()?);
            }
            search.advance(STEP_BUDGET);
            search.watch_stores(STEP_BUDGET);
            has_work = search.has_work();
            let changes = search.take_changes();
            drop(search);
            self.notify(&changes);
        }
    }

    fn notify(&self, changes: &Changes) {
        let listeners = self.listeners.lock().unwrap_or_else(PoisonError::into_inner).clone();
        for listener in listeners.iter().filter_map(Weak::upgrade) {
            listener.changed(changes);
        }
    }
}

/// Replaces the deepest `folders` with the folders above them until few are left, but never with one that is needed.
pub(super) fn merge_folders(
    mut folders: BTreeSet<AbsPath>,
    is_needed: impl Fn(&AbsPath) -> bool,
) -> BTreeSet<AbsPath> {
    let depth = |folder: &AbsPath| folder.ancestor_keys().count();
    for level in (1..=folders.iter().map(depth).max().unwrap_or(0)).rev() {
        if folders.len() <= MAX_PENDING_PATHS {
            break;
        }
        let merged = |folder: AbsPath| {
            folder.parent().filter(|parent| depth(&folder) == level && !is_needed(parent)).unwrap_or(folder)
        };
        folders = folders.into_iter().map(merged).collect();
    }
    folders
}
