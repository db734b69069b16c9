//! A bounded queue of the changes that the path watcher has seen for one subscriber.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "nothing watches paths here"))]

use std::collections::BTreeSet;
use std::time::Duration;

use airlock_base::AbsPath;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Beyond this many paths, everything counts as changed.
const MAX_PATHS: usize = 1024;
/// A write counts as a change only after this time. Most programs have closed the file by then, so that it is judged by
/// its whole content.
const WRITE_DELAY: Duration = Duration::from_millis(500);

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
    /// The watched files that have been written to, and do not count as changed yet.
    written: Mutex<BTreeSet<AbsPath>>,
    was_written: Notify,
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

    pub fn add_write(&self, file: AbsPath) {
        self.written.lock().insert(file);
        self.was_written.notify_one();
    }

    /// Waits for writes, and adds their files as changed after [`WRITE_DELAY`].
    pub async fn delay_writes(&self) {
        self.was_written.notified().await;
        let files = std::mem::take(&mut *self.written.lock());
        tokio::time::sleep(WRITE_DELAY).await;
        files.into_iter().for_each(|file| self.add(file));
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_write_counts_as_a_change_only_after_its_own_delay() {
        let changes = PathChanges::default();
        let changed = || match changes.take().now_or_never() {
            Some(PathChange::Paths(paths)) => Vec::from_iter(paths.iter().map(ToString::to_string)),
            _ => Vec::new(),
        };
        changes.add_write(AbsPath::from_root("first"));
        tokio::join!(changes.delay_writes(), async {
            tokio::time::sleep(WRITE_DELAY / 2).await;
            assert!(changed().is_empty());
            changes.add_write(AbsPath::from_root("second"));
        });
        assert_eq!(changed(), ["/first"]);
        changes.delay_writes().await;
        assert_eq!(changed(), ["/second"]);
    }
}
