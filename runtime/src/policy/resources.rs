//! The `resources` section.

use std::collections::BTreeMap;

use airlock_sandbox::Resources;

use super::values::{parse_duration, parse_size};
use super::yaml::Node;
use super::{PolicyError, Reader, Sourced};

pub const KEYS: [&str; 4] = ["memory", "cpu", "max_pids", "max_fds"];

/// By key. Memory is in bytes and processor time in seconds.
pub type Limits = BTreeMap<&'static str, Sourced<u64>>;

/// `""` and `0` leave a limit unset.
pub fn parse(section: &Node, reader: Reader<'_>) -> Result<Limits, PolicyError> {
    let mut limits = Limits::new();
    for (key, value) in section.fields(&KEYS)?.into_iter().filter(|(_, value)| !value.is_unset()) {
        let limit = reader.value(value, |text| match key {
            "memory" => parse_size(text),
            "cpu" if ["0", "0s"].contains(&text) => Ok(0),
            "cpu" => parse_duration(text).map(|time| time.as_secs_f64().ceil() as u64),
            _ => text
                .parse::<u32>()
                .map(u64::from)
                .map_err(|_| format!("{text:?} is not a count; write a whole number, like 256")),
        })?;
        limits.extend((limit.value > 0).then_some((key, limit)));
    }
    Ok(limits)
}

pub fn resources(limits: &Limits) -> Resources {
    let [memory, cpu, max_pids, max_fds] = KEYS.map(|key| limits.get(key).map(|limit| limit.value));
    Resources { memory, cpu, max_pids, max_fds }
}
