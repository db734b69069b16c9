//! Undo and redo: gives paths the state that they had at the start of a range.
//!
//! `plan` decides what to do with each path, within the rules of `repository`, `objects` and `unreviewed`. `apply`
//! first saves everything that it is going to replace, and then records each step in the log as a session's change is
//! recorded. So a restore that is killed can be finished by running it again, and any restore can be reversed.

mod apply;
mod entries;
mod objects;
mod plan;
mod report;
mod repository;
mod unreviewed;

use std::fs::File;

use airlock_base::AbsPath;

use self::plan::Plan;
pub use self::report::{LeftAlone, ListedStep, Reason, Report, Verb};
use crate::JournalError;
use crate::changes::Changes;
use crate::log::RestoreKind;
use crate::store::Journal;
use crate::timeline::Timeline;

/// What to restore.
#[derive(Debug, Clone)]
pub struct Request {
    /// Whether to undo or to redo.
    pub kind: RestoreKind,
    /// The checkpoint that an undo goes back to, as the user typed it. `None` means the start of the session.
    pub checkpoint: Option<String>,
    /// Only these paths and what is beneath them, unless this is empty.
    pub paths: Vec<AbsPath>,
    /// Whether to restore even the paths that somebody else has changed.
    pub force: bool,
    /// The most paths that may be kept in memory.
    pub max_paths: usize,
}

/// The right to restore from one journal, which one process has at a time.
pub struct Restorer {
    journal: Journal,
    _lock: File,
}

impl Request {
    /// What the restore would do. This changes nothing.
    pub fn preview(&self, journal: &Journal) -> Result<Report, JournalError> {
        let changes = self.read_changes(journal)?;
        Ok(Plan::new(&changes, self)?.report())
    }

    fn read_changes<'a>(&self, journal: &'a Journal) -> Result<Changes<'a>, JournalError> {
        let range = match self.kind {
            RestoreKind::Undo => journal.range_since(self.checkpoint.as_deref(), self.max_paths)?,
            RestoreKind::Redo => Timeline::read(journal)?
                .last_undo()
                .ok_or_else(|| JournalError::NothingToRedo(journal.meta.session.clone()))?,
        };
        Changes::read(journal, range, self.max_paths)
    }
}

impl Restorer {
    /// Fails if another restore from `journal` is running.
    pub fn lock(journal: Journal) -> Result<Self, JournalError> {
        Ok(Self { _lock: journal.lock()?, journal })
    }

    /// Restores, and returns what was done. A running session must be paused meanwhile.
    pub fn restore(&self, request: &Request) -> Result<Report, JournalError> {
        let changes = request.read_changes(&self.journal)?;
        let mut plan = Plan::new(&changes, request)?;
        apply::apply(&mut plan, request.kind)?;
        Ok(plan.report())
    }
}
