//! The resource limits that a policy can set.

use serde::{Deserialize, Serialize};

/// The resource limits of a session. `None` means unlimited.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// Bytes of memory, for the whole session.
    pub memory: Option<u64>,
    /// Seconds of CPU time, for each process.
    pub cpu: Option<u64>,
    /// The number of processes and threads, for the whole session.
    pub max_pids: Option<u64>,
    /// The number of open files, for each process.
    pub max_fds: Option<u64>,
}

/// The lowest limit on address space that is ever set. JIT compilers reserve far more addresses than they use.
const MIN_ADDRESS_SPACE: u64 = 4 << 30;

impl Resources {
    /// Whether a limit is set that only a cgroup can enforce.
    pub fn needs_cgroup(&self) -> bool {
        self.memory.is_some() || self.max_pids.is_some()
    }

    /// The `RLIMIT_AS` that approximates the memory limit when there is no cgroup.
    pub(super) fn fallback_address_space(&self) -> Option<u64> {
        self.memory.map(|bytes| bytes.max(MIN_ADDRESS_SPACE))
    }

    /// Describes, for the user, the weaker limits that apply when there is no cgroup.
    pub fn describe_fallbacks(&self) -> Vec<String> {
        if cfg!(target_os = "macos") {
            return vec!["memory and processes are not limited".to_owned()];
        }
        let mut descriptions = Vec::new();
        if let Some(bytes) = self.fallback_address_space() {
            descriptions.push(format!(
                "memory is limited only for each process, to {} MiB of addresses",
                bytes >> 20
            ));
        }
        if self.max_pids.is_some() {
            let description = if rustix::process::geteuid().is_root() {
                "root's processes are not counted"
            } else {
                "processes are counted by RLIMIT_NPROC, which without namespaces also counts those that you \
                 start elsewhere"
            };
            descriptions.push(description.to_owned());
        }
        descriptions
    }
}
