//! Records in a session's journal what the store changes on the host for that session.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, io};

use airlock_base::AbsPath;
use airlock_journal::store::Journal;
use airlock_sandbox::placeholder::is_placeholder_status;

use super::{FileId, LockedStore, Store};
use crate::content::{HostFile, HostState};

/// Returns the journal that covers the host's path, if one does.
type FindJournal = dyn Fn(&AbsPath) -> io::Result<Option<Journal>> + Send + Sync;

pub(super) struct Journaling {
    find_journal: Box<FindJournal>,
    /// The bases of the entries whose changes have been recorded. Unlike its path, a base stays when an entry moves.
    recorded: Mutex<BTreeSet<FileId>>,
}

impl fmt::Debug for Journaling {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Journaling").finish_non_exhaustive()
    }
}

impl Store {
    /// From now on, records each change of a host's file in the journal that `find_journal` returns for its path.
    pub fn record_in(
        &mut self,
        find_journal: impl Fn(&AbsPath) -> io::Result<Option<Journal>> + Send + Sync + 'static,
    ) {
        self.journaling =
            Some(Arc::new(Journaling { find_journal: Box::new(find_journal), recorded: Mutex::default() }));
    }
}

impl LockedStore {
    /// Runs `operation`, which creates, changes or removes the host's entry at `path`.
    pub fn record<T>(&self, path: &AbsPath, operation: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let Some(journaling) = &self.store.journaling else { return operation() };
        let Some(journal) = (journaling.find_journal)(path)? else { return operation() };
        journaling.recorded.lock().unwrap_or_else(PoisonError::into_inner).extend(self.base_at(path));
        journal.record_change(path, is_placeholder_status, operation)
    }

    /// Like [`Self::record`], but first creates the folders that are missing above `path`, and records those too.
    pub fn record_write(&self, path: &AbsPath, operation: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        self.create_folders_above(path)?;
        self.record(path, operation)
    }

    fn create_folders_above(&self, path: &AbsPath) -> io::Result<()> {
        match path.parent() {
            Some(folder) if HostState::at(&folder)? == HostState::Absent => {
                self.create_folders_above(&folder)?;
                self.record(&folder, || HostFile::open_creating_folders(path).map(drop))
            }
            _ => Ok(()),
        }
    }

    /// Runs `operation`, which puts back a file whose removal is held. Another session may have removed it, and the
    /// file must not count as this session's creation then.
    pub(super) fn record_return(
        &self,
        path: &AbsPath,
        operation: impl Fn() -> io::Result<()>,
    ) -> io::Result<()> {
        let was_recorded =
            self.store.journaling.as_ref().zip(self.base_at(path)).is_some_and(|(journaling, base)| {
                journaling.recorded.lock().unwrap_or_else(PoisonError::into_inner).contains(&base)
            });
        // The file must come back even if the journal has no room.
        if was_recorded { self.record_write(path, &operation).or_else(|_| operation()) } else { operation() }
    }

    fn base_at(&self, path: &AbsPath) -> Option<FileId> {
        self.manifest.entries.get(path)?.base
    }
}
