//! The resource limits of a policy.

use std::collections::BTreeMap;

use airlock_sandbox::{DefaultLimits, Resources};

use super::sourced::Sourced;

/// A key of `resources`. The variants are in alphabetical order, in which `explain` and `trust` list them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Limit {
    /// Processor time, in seconds.
    Cpu,
    /// The size of the workspace's private layer, in bytes.
    Layer,
    /// The number of open files.
    MaxFds,
    /// The number of processes.
    MaxPids,
    /// Memory, in bytes.
    Memory,
    /// The size of `/tmp` and `/dev/shm` together, in bytes.
    Tmp,
}

impl Limit {
    /// Every key, in alphabetical order.
    pub const ALL: [Self; 6] = [Self::Cpu, Self::Layer, Self::MaxFds, Self::MaxPids, Self::Memory, Self::Tmp];

    /// The amount that applies on this machine if no policy sets the key.
    pub fn default_amount(self) -> Amount {
        let defaults = DefaultLimits::of_this_machine();
        let amount = match self {
            Self::Cpu | Self::MaxFds => None,
            Self::Layer => defaults.layer,
            Self::MaxPids => defaults.max_pids,
            Self::Memory => defaults.memory,
            Self::Tmp => defaults.tmp,
        };
        amount.map_or(Amount::Unlimited, Amount::AtMost)
    }
}

/// The value of a key of `resources`. A greater value permits more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Amount {
    /// A limit, in the key's unit.
    AtMost(u64),
    /// No limit, not even the default.
    Unlimited,
}

/// The limits that a policy sets or turns off.
pub type Limits = BTreeMap<Limit, Sourced<Amount>>;

pub fn to_resources(limits: &Limits) -> Resources {
    let value = |limit| match limits.get(&limit)?.value {
        Amount::AtMost(amount) => Some(amount),
        Amount::Unlimited => None,
    };
    let unless_set = |limit, default: Option<u64>| default.filter(|_| !limits.contains_key(&limit));
    let defaults = DefaultLimits::of_this_machine();
    Resources {
        memory: value(Limit::Memory),
        cpu: value(Limit::Cpu),
        max_pids: value(Limit::MaxPids),
        max_fds: value(Limit::MaxFds),
        tmp: value(Limit::Tmp),
        layer: value(Limit::Layer),
        defaults: DefaultLimits {
            memory: unless_set(Limit::Memory, defaults.memory),
            swap: unless_set(Limit::Memory, defaults.swap),
            max_pids: unless_set(Limit::MaxPids, defaults.max_pids),
            tmp: unless_set(Limit::Tmp, defaults.tmp),
            layer: unless_set(Limit::Layer, defaults.layer),
        },
    }
}
