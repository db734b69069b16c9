//! Signals when to check a session's logins and settings: as soon as the path watcher reports a change, and otherwise
//! once a second. Polling covers network file systems, macOS, and a user who has run out of inotify watches.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::AbsPath;
use airlock_sandbox::FolderWatcher;

use crate::async_io::unblock;
use crate::services::path_watcher::{PathChange, PathChanges, Subscribe, Subscription};
use crate::supervision::Service;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct FileWatch {
    watcher: Service<Subscribe>,
    files: Arc<[AbsPath]>,
    changes: Arc<PathChanges>,
    subscription: Option<Subscription>,
}

impl FileWatch {
    pub fn new(watcher: Service<Subscribe>, files: Vec<AbsPath>) -> Self {
        Self { watcher, files: files.into(), changes: Arc::default(), subscription: None }
    }

    /// Completes when one of the files may have changed.
    pub async fn changed(&mut self) {
        if self.subscription.is_none() {
            self.subscription = self.subscribe().await;
            if self.subscription.is_some() {
                return;
            }
        }
        if let Ok(PathChange::WatcherLost) = tokio::time::timeout(POLL_INTERVAL, self.changes.take()).await {
            self.subscription = None;
        }
    }

    async fn subscribe(&self) -> Option<Subscription> {
        let file_names =
            Arc::new(self.files.iter().filter_map(|file| Some(file.file_name()?.to_owned())).collect());
        let request = |reply| Subscribe {
            changes: self.changes.clone(),
            file_names: Some(Arc::clone(&file_names)),
            reply,
        };
        let mut subscription = self.watcher.ask(request).await.ok()?;
        let folders: BTreeSet<AbsPath> = self.files.iter().filter_map(AbsPath::parent).collect();
        let add = move || {
            // A folder that cannot be watched is still polled.
            folders.iter().for_each(|folder| _ = subscription.add(folder, folder, true));
            subscription
        };
        Some(unblock(add).await)
    }
}
