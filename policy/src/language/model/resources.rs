//! The resource limits of a policy.

use std::collections::BTreeMap;

use airlock_sandbox::Resources;

use super::sourced::Sourced;

/// A key of `resources`. The variants are in alphabetical order, in which `explain` and `trust` list them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Limit {
    /// Processor time, in seconds.
    Cpu,
    /// The number of open files.
    MaxFds,
    /// The number of processes.
    MaxPids,
    /// Memory, in bytes.
    Memory,
}

/// The limits that a policy sets.
pub type Limits = BTreeMap<Limit, Sourced<u64>>;

pub fn to_resources(limits: &Limits) -> Resources {
    let value = |limit| limits.get(&limit).map(|sourced| sourced.value);
    Resources {
        memory: value(Limit::Memory),
        cpu: value(Limit::Cpu),
        max_pids: value(Limit::MaxPids),
        max_fds: value(Limit::MaxFds),
    }
}
