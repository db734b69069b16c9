//! Records in a session's journal what the store changes on the host for that session.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, io};

use airlock_base::AbsPath;
use airlock_journal::file::{Kind, Status};
use airlock_journal::store::Journal;

use super::{LockedStore, Store};

const STICKY_BIT: u32 = 0o1000;

/// Returns the journal that covers the host's path, if one does.
type FindJournal = dyn Fn(&AbsPath) -> io::Result<Option<Journal>> + Send + Sync;

pub(super) struct Journaling {
    find_journal: Box<FindJournal>,
    /// The paths that have been recorded.
    recorded: Mutex<BTreeSet<AbsPath>>,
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
    /// Runs `operation`, which replaces or removes the host's file at `path`.
    pub fn record<T>(&self, path: &AbsPath, operation: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let Some(journaling) = &self.store.journaling else { return operation() };
        let Some(journal) = (journaling.find_journal)(path)? else { return operation() };
        journaling.recorded.lock().unwrap_or_else(PoisonError::into_inner).insert(path.clone());
        journal.record_change(path, is_placeholder, operation)
    }

    /// Runs `operation`, which puts back a file whose removal is held. Another session may have removed it, and the
    /// file must not count as this session's creation then.
    pub(super) fn record_return(
        &self,
        path: &AbsPath,
        operation: impl Fn() -> io::Result<()>,
    ) -> io::Result<()> {
        let was_recorded = (self.store.journaling.iter()).any(|journaling| {
            journaling.recorded.lock().unwrap_or_else(PoisonError::into_inner).contains(path)
        });
        // The file must come back even if the journal has no room.
        if was_recorded { self.record(path, &operation).or_else(|_| operation()) } else { operation() }
    }
}

/// Like [`airlock_sandbox::placeholder::is_placeholder`].
fn is_placeholder(status: &Status) -> bool {
    matches!(status.kind, Kind::File | Kind::Socket) && status.size == 0 && status.mode & STICKY_BIT != 0
}
