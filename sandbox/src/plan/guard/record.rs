//! What a sandbox's guard and its write broker must know of each other's work.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use airlock_base::AbsPath;
use airlock_journal::file::FileId;

use super::own_files::OwnFiles;
use crate::scan::git_objects::loose_paths;

/// Clones share one record.
#[derive(Debug, Clone, Default)]
pub struct GuardRecord {
    pub(super) own_files: Arc<OwnFiles>,
    /// For each copy that the sandbox sees instead of a secret, its paths in git's object store.
    copies: Arc<Mutex<HashSet<PathBuf>>>,
}

impl GuardRecord {
    /// Records that the sandbox is about to write `file`, or to give it the name of a secret.
    pub fn add_own_file(&self, file: FileId) {
        self.own_files.add(file);
    }

    /// Whether the loose git object at `path` would store the copy of a secret. A checkout on the host would put it in
    /// the place of the real file, and git overwrites an ignored file without asking.
    pub fn is_copy(&self, path: &AbsPath) -> bool {
        let store = path.parent().and_then(|folder| folder.parent());
        store.is_some_and(|store| self.copies().contains::<Path>(path.relative_to(&store)))
    }

    pub(super) fn add_copy(&self, content: &[u8]) {
        self.copies().extend(loose_paths(content));
    }

    fn copies(&self) -> MutexGuard<'_, HashSet<PathBuf>> {
        self.copies.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
