//! The resource limits of a session.

use serde::{Deserialize, Serialize};

use super::defaults::DefaultLimits;

/// The limits that a policy sets, and the defaults for the other limits.
///
/// The two are kept apart because a limit that a policy sets must be enforced or reported, whereas a default is
/// enforced as far as the machine allows.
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
    /// Bytes in the private `/tmp` and `/dev/shm` together.
    pub tmp: Option<u64>,
    /// Bytes in the workspace's private layer.
    pub layer: Option<u64>,
    /// The defaults of the limits that no policy sets or turns off.
    pub defaults: DefaultLimits,
}

/// The lowest limit on address space that is ever set. JIT compilers reserve far more addresses than they use.
const MIN_ADDRESS_SPACE: u64 = 4 << 30;

impl Resources {
    /// The limit on memory that applies, in bytes. `None` if it is turned off.
    pub fn memory_bytes(&self) -> Option<u64> {
        self.memory.or(self.defaults.memory)
    }

    /// The limit on processes and threads that applies. `None` if it is turned off.
    pub fn pid_count(&self) -> Option<u64> {
        self.max_pids.or(self.defaults.max_pids)
    }

    /// The size of the private `/tmp` and `/dev/shm` together, in bytes. `None` if the limit is turned off.
    pub fn tmp_bytes(&self) -> Option<u64> {
        self.tmp.or(self.defaults.tmp)
    }

    /// The most bytes in the workspace's private layer. `None` if the limit is turned off.
    pub fn layer_bytes(&self) -> Option<u64> {
        self.layer.or(self.defaults.layer)
    }

    /// Whether a policy sets a limit that only a cgroup can enforce.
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
