//! What a sandbox's guard and its write broker must know of each other's work.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use airlock_base::AbsPath;
use airlock_journal::file::{FileId, Stamp, Status};

use crate::scan::git_objects::loose_paths;
use crate::write_protocol::MAX_OWN_FILES;

/// Clones share one record.
#[derive(Debug, Clone, Default)]
pub struct GuardRecord(Arc<Mutex<Sets>>);

#[derive(Debug, Default)]
struct Sets {
    /// The files with the names of secrets that the sandbox has written itself, each with the stamp that the sandbox left.
    /// There is no stamp while the sandbox may still be changing the file.
    own_files: HashMap<FileId, Option<Stamp>>,
    /// For each copy that the sandbox sees instead of a secret, its paths in git's object store.
    copies: HashSet<PathBuf>,
}

impl GuardRecord {
    /// Records that the sandbox has left `file` with `stamp`, or is changing the file if there is no stamp.
    pub fn set_own_file(&self, file: FileId, stamp: Option<Stamp>) {
        let own_files = &mut self.lock().own_files;
        if own_files.len() < MAX_OWN_FILES || own_files.contains_key(&file) {
            own_files.insert(file, stamp);
        }
    }

    /// Whether the loose git object at `path` would store the copy of a secret. A checkout on the host would put it in
    /// the place of the real file, and git overwrites an ignored file without asking.
    pub fn is_copy(&self, path: &AbsPath) -> bool {
        let store = path.parent().and_then(|folder| folder.parent());
        store.is_some_and(|store| self.lock().copies.contains::<Path>(path.relative_to(&store)))
    }

    /// Whether the sandbox has made the last change to `file`. Such a file stays visible.
    pub(super) fn is_own_file(&self, file: &Status) -> bool {
        self.lock().own_files.get(&file.id).is_some_and(|left| left.is_none_or(|stamp| stamp == file.stamp()))
    }

    pub(super) fn add_copy(&self, content: &[u8]) {
        self.lock().copies.extend(loose_paths(content));
    }

    fn lock(&self) -> MutexGuard<'_, Sets> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
