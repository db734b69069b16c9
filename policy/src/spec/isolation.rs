//! The backend, the accepted gaps and the resource limits of a session.

use std::collections::BTreeSet;

use airlock_sandbox::{Backend, Gap, Resources};
use serde::{Deserialize, Serialize};

/// How the agent's sandbox and the tools' sandboxes are isolated.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct IsolationSpec {
    /// The backend. `None` selects the strongest that works.
    pub backend: Option<Backend>,
    /// Whether every gap is accepted.
    pub accepts_all_gaps: bool,
    /// The keys of the gaps that the user has accepted one by one.
    pub accepted_gaps: BTreeSet<String>,
    /// The resource limits.
    pub resources: Resources,
}

impl IsolationSpec {
    /// The gaps that the user has not accepted, and that therefore stop a launch.
    pub fn unaccepted_gaps<'a>(&self, backend: Backend, gaps: &'a [Gap]) -> Vec<&'a Gap> {
        if self.accepts_all_gaps {
            return Vec::new();
        }
        gaps.iter().filter(|gap| !self.accepted_gaps.contains(&gap.key(backend))).collect()
    }
}
