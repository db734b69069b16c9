//! The `resources` section.

use std::collections::BTreeMap;

use airlock_sandbox::Resources;
use strum::{IntoStaticStr, VariantArray};

use super::values::{parse_duration, parse_size};
use super::yaml::Node;
use super::{MapKey, PolicyError, Reader, Sourced};

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Key {
    Memory,
    Cpu,
    MaxPids,
    MaxFds,
}

/// By key. Memory is in bytes and processor time in seconds.
pub type Limits = BTreeMap<&'static str, Sourced<u64>>;

/// `""` and `0` leave a limit unset.
pub fn parse(section: &Node, reader: Reader<'_>) -> Result<Limits, PolicyError> {
    let mut limits = Limits::new();
    for (key, value) in section.fields::<Key>()?.into_iter().filter(|(_, value)| !value.is_unset()) {
        let limit = reader.value(value, |text| match key {
            Key::Memory => parse_size(text),
            Key::Cpu if ["0", "0s"].contains(&text) => Ok(0),
            Key::Cpu => parse_duration(text).map(|time| time.as_secs_f64().ceil() as u64),
            Key::MaxPids | Key::MaxFds => text
                .parse::<u32>()
                .map(u64::from)
                .map_err(|_| format!("{text:?} is not a count; write a whole number, like 256")),
        })?;
        limits.extend((limit.value > 0).then_some((key.name(), limit)));
    }
    Ok(limits)
}

pub fn resources(limits: &Limits) -> Resources {
    let limit = |key: Key| limits.get(key.name()).map(|limit| limit.value);
    Resources {
        memory: limit(Key::Memory),
        cpu: limit(Key::Cpu),
        max_pids: limit(Key::MaxPids),
        max_fds: limit(Key::MaxFds),
    }
}
