//! What a sandbox's guard and its write broker must know of each other's work.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use airlock_base::AbsPath;
use airlock_journal::file::FileId;

use crate::scan::git_objects::loose_paths;

/// A sandbox's further files are hidden from it like the host's.
const MAX_OWN_FILES: usize = 10_000;

/// Clones share one record.
#[derive(Debug, Clone, Default)]
pub struct GuardRecord(Arc<Mutex<Sets>>);

#[derive(Debug, Default)]
struct Sets {
    /// The files with the names of secrets that the sandbox has written itself. They stay visible.
    own_files: HashSet<FileId>,
    /// For each copy that the sandbox sees instead of a secret, its paths in git's object store.
    copies: HashSet<PathBuf>,
}

impl GuardRecord {
    /// Records that the sandbox writes `file`.
    pub fn add_own_file(&self, file: FileId) {
        let own_files = &mut self.lock().own_files;
        if own_files.len() < MAX_OWN_FILES {
            own_files.insert(file);
        }
    }

    /// Whether the loose git object at `path` would store the copy of a secret. A checkout on the host would put it in
    /// the place of the real file, and git overwrites an ignored file without asking.
    pub fn is_copy(&self, path: &AbsPath) -> bool {
        let store = path.parent().and_then(|folder| folder.parent());
        store.is_some_and(|store| self.lock().copies.contains::<Path>(path.relative_to(&store)))
    }

    pub(super) fn is_own_file(&self, file: FileId) -> bool {
        self.lock().own_files.contains(&file)
    }

    pub(super) fn add_copy(&self, content: &[u8]) {
        self.lock().copies.extend(loose_paths(content));
    }

    fn lock(&self) -> MutexGuard<'_, Sets> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
