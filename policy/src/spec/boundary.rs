//! The choice of a backend, and the gaps that the user has accepted.

use std::collections::BTreeSet;

use airlock_sandbox::{Backend, Gap, Resources};
use serde::{Deserialize, Serialize};

/// What the user has chosen of a session's boundary.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BoundarySpec {
    /// `None` for the strongest that works.
    pub backend: Option<Backend>,
    /// Whether any gap is accepted.
    pub accepts_all: bool,
    /// Otherwise the keys of those that are.
    pub accepted: BTreeSet<String>,
    /// What it may use.
    pub resources: Resources,
}

impl BoundarySpec {
    /// Those of `gaps` that stop a launch.
    pub fn unaccepted<'a>(&self, backend: Backend, gaps: &'a [Gap]) -> Vec<&'a Gap> {
        gaps.iter().filter(|gap| !self.accepts_all && !self.accepted.contains(&gap.key(backend))).collect()
    }
}
