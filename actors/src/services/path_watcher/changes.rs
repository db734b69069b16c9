//! A bounded queue of the changes that the path watcher has seen for one subscriber.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "nothing watches paths here"))]

use std::collections::BTreeSet;

use airlock_base::AbsPath;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Beyond this many paths, everything counts as changed.
const MAX_PATHS: usize = 1024;

pub enum PathChange {
    Paths(BTreeSet<AbsPath>),
    /// Changes were missed, or a folder above the watched paths was renamed.
    All,
    /// The watcher has failed, and its watches are gone.
    WatcherLost,
}

#[derive(Default)]
pub struct PathChanges {
    pending: Mutex<Option<PathChange>>,
    added: Notify,
}

impl PathChanges {
    pub fn add(&self, path: AbsPath) {
        self.update(|pending| match pending {
            None => PathChange::Paths(BTreeSet::from([path])),
            Some(PathChange::Paths(paths)) if paths.len() >= MAX_PATHS => PathChange::All,
            Some(PathChange::Paths(mut paths)) => {
                paths.insert(path);
                PathChange::Paths(paths)
            }
            Some(broader) => broader,
        });
    }

    pub fn add_all(&self) {
        self.update(|pending| match pending {
            Some(PathChange::WatcherLost) => PathChange::WatcherLost,
            _ => PathChange::All,
        });
    }

    pub fn report_watcher_lost(&self) {
        self.update(|_| PathChange::WatcherLost);
    }

    /// Waits for changes, and takes them. This method is cancel safe.
    pub async fn take(&self) -> PathChange {
        loop {
            if let Some(change) = self.pending.lock().take() {
                return change;
            }
            self.added.notified().await;
        }
    }

    fn update(&self, update: impl FnOnce(Option<PathChange>) -> PathChange) {
        let mut pending = self.pending.lock();
        *pending = Some(update(pending.take()));
        self.added.notify_one();
    }
}
