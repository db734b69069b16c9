//! Finds the secrets outside the workspace for a launch, and collects the host's later changes.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};

use airlock_base::paths::real_path;
use airlock_base::{AbsPath, Context, IoError};
use airlock_sandbox::secrets::{Changes, IndexListener, Needed, SecretFiles, SecretIndex};
use airlock_sandbox::{Access, FsPolicy, HostFacts, Layer, OpenFolder};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::services::Services;
use crate::services::secret_indexes::OpenIndexes;

const OPERATION: &str = "search for secrets";
/// Beyond this many paths, everything counts as changed.
const MAX_PATHS: usize = 1024;

/// The indexes that one sandbox depends on.
pub struct SecretSearch {
    indexes: Vec<Arc<SecretIndex>>,
    pub changes: Arc<HostChanges>,
    /// Open once the launch has its secrets, so that a rename is noticed.
    workspace: OnceLock<OpenFolder>,
}

impl SecretSearch {
    /// Opens the index of each scope of `fs`.
    pub async fn open(services: &Services, fs: &FsPolicy, workspace: &AbsPath) -> Result<Self, IoError> {
        let request = |reply| OpenIndexes { scopes: fs.scopes.clone(), reply };
        let indexes = services.indexes.ask(request).await.context(OPERATION)?.context(OPERATION)?;
        let changes = Arc::new(HostChanges {
            workspace: workspace.clone(),
            pending: Mutex::default(),
            added: Notify::new(),
            is_urgent: Notify::new(),
        });
        let listener: Arc<dyn IndexListener> = changes.clone();
        indexes.iter().for_each(|index| index.add_listener(Arc::downgrade(&listener)));
        Ok(Self { indexes, changes, workspace: OnceLock::new() })
    }

    pub fn is_empty(&self) -> bool {
        self.indexes.is_empty()
    }

    /// Adds the secrets to `fs`. This call blocks.
    pub fn add_to(&self, fs: &mut FsPolicy, host: &HostFacts) -> Result<(), IoError> {
        let (mut mount_points, mut writable) = (Vec::new(), Vec::new());
        for rule in fs.rules.iter().filter(|rule| rule.access.grants() && !self.is_empty()) {
            let path = real_path(&rule.path).unwrap_or_else(|_| rule.path.clone());
            if rule.access == Access::ReadWrite && rule.source.layer > Layer::Profile {
                writable.push(path.clone());
            }
            mount_points.push(path);
        }
        let needed = match host.has_overlays {
            true => Needed::Mounts { mount_points: &mount_points, writable: &writable },
            false => Needed::Everything,
        };
        if !self.is_empty() {
            let workspace = OpenFolder::open(&self.changes.workspace).context(OPERATION)?;
            self.workspace.get_or_init(|| workspace);
        }
        for index in &self.indexes {
            fs.found_secrets.extend(index.secrets_for_launch(&needed, host.mounts()).context(OPERATION)?);
        }
        Ok(())
    }

    /// The secrets that are known now, and the folders that are still to be searched. This call blocks.
    pub fn current(&self) -> io::Result<(SecretFiles, Vec<AbsPath>)> {
        let (mut secrets, mut pending) = (SecretFiles::new(), Vec::new());
        for index in &self.indexes {
            let (found, folders) = index.current_secrets()?;
            secrets.extend(found);
            pending.extend(folders);
        }
        // The workspace has its own guard, also under a new name.
        if let Some(workspace) = self.workspace.get().and_then(OpenFolder::current_path) {
            secrets.retain(|path, _| !path.is_within(&workspace));
        }
        Ok((secrets, pending))
    }
}

/// A bounded collection of the host's changes that a sandbox has not caught up with.
pub struct HostChanges {
    /// The sandbox sees this folder directly.
    workspace: AbsPath,
    pending: Mutex<Changes>,
    added: Notify,
    is_urgent: Notify,
}

impl HostChanges {
    /// Waits for changes, and takes them.
    pub async fn take(&self) -> Changes {
        self.added.notified().await;
        std::mem::take(&mut *self.pending.lock())
    }

    /// Completes when a secret may have to be hidden.
    pub async fn urgent_change(&self) {
        self.is_urgent.notified().await;
    }
}

impl IndexListener for HostChanges {
    fn changed(&self, changes: &Changes) {
        let mut pending = self.pending.lock();
        for (path, is_replaced) in changes.paths.iter().filter(|(path, _)| !path.is_beneath(&self.workspace))
        {
            *pending.paths.entry(path.clone()).or_default() |= is_replaced;
        }
        pending.has_overflowed |= changes.has_overflowed || pending.paths.len() > MAX_PATHS;
        pending.has_new_results |= changes.has_new_results;
        if pending.has_overflowed {
            pending.paths = BTreeMap::new();
        }
        if changes.has_new_results {
            self.is_urgent.notify_one();
        }
        if pending.has_overflowed || pending.has_new_results || !pending.paths.is_empty() {
            self.added.notify_one();
        }
    }
}
