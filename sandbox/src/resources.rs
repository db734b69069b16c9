//! What a session may use of the machine.

use serde::{Deserialize, Serialize};

/// Nothing is limited unless it is set.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// In bytes, for the whole session.
    pub memory: Option<u64>,
    /// Seconds of processor time, for each process.
    pub cpu: Option<u64>,
    /// Processes and threads, for the whole session.
    pub max_pids: Option<u64>,
    /// Open files, for each process.
    pub max_fds: Option<u64>,
}

impl Resources {
    /// Runtimes that compile as they go reserve far more addresses than they use.
    pub const LEAST_ADDRESS_SPACE: u64 = 4 << 30;

    /// Whether a limit is set that only a cgroup can hold.
    pub fn needs_group(&self) -> bool {
        self.memory.or(self.max_pids).is_some()
    }

    /// What holds in place of those limits without a cgroup.
    pub fn weaker(&self) -> Vec<String> {
        if cfg!(target_os = "macos") {
            return vec!["memory and processes are not limited".to_owned()];
        }
        let memory = self.memory.map(|bytes| {
            format!(
                "memory is limited only for each process, to {} MiB of addresses",
                bytes.max(Self::LEAST_ADDRESS_SPACE) >> 20
            )
        });
        let processes = self.max_pids.map(|_| match rustix::process::geteuid().is_root() {
            true => "root's processes are not counted".to_owned(),
            false => "processes are counted by RLIMIT_NPROC, which without namespaces also counts those that you start elsewhere".to_owned(),
        });
        memory.into_iter().chain(processes).collect()
    }
}
