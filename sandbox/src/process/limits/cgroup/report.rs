//! The facts that a cgroup reports about itself.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The version of the kernel's cgroup interface. It is displayed as `v1` or `v2`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum CgroupVersion {
    /// Each controller has a separate hierarchy.
    V1,
    /// All controllers share the unified hierarchy.
    V2,
}

impl fmt::Display for CgroupVersion {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::V1 => "v1",
            Self::V2 => "v2",
        })
    }
}

/// How often a cgroup has enforced its limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LimitEvents {
    /// The number of processes that were killed for lack of memory.
    pub oom_kills: u64,
    /// Whether the cause of those kills was the group's own limit, rather than the machine's memory.
    pub was_memory_full: bool,
    /// The number of processes and threads that could not start because of the process limit.
    pub denied_forks: u64,
}
