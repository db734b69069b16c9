//! The `undo` section.

use std::time::Duration;

use airlock_journal::store::Retention;

use super::sourced::{Sourced, override_with};

/// Whether sessions keep a journal, and for how long.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Undo {
    /// Whether there is a journal.
    pub is_on: Option<Sourced<bool>>,
    /// How long a journal is kept.
    pub keep: Option<Sourced<Duration>>,
    /// The most bytes for the journals of one workspace.
    pub max_size: Option<Sourced<u64>>,
}

impl Undo {
    /// The values of `stronger` replace these.
    pub fn merge(&mut self, Self { is_on, keep, max_size }: Self) {
        override_with(&mut self.is_on, is_on);
        override_with(&mut self.keep, keep);
        override_with(&mut self.max_size, max_size);
    }

    /// The limits, with the defaults filled in. `None` if there is no journal.
    pub fn retention(&self) -> Option<Retention> {
        self.is_on.as_ref().is_none_or(|is_on| is_on.value).then(|| self.limits())
    }

    /// The limits, even if there is no journal.
    pub fn limits(&self) -> Retention {
        let default = Retention::default();
        Retention {
            keep: self.keep.as_ref().map_or(default.keep, |keep| keep.value),
            max_size: self.max_size.as_ref().map_or(default.max_size, |size| size.value),
        }
    }
}
