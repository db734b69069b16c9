//! The `resources` section.

use serde_json::Value;

use super::unenforced::Unenforced;
use super::values::{parse_duration, parse_size};
use super::yaml::Node;
use super::{PolicyError, Reader};

pub const KEYS: [&str; 4] = ["memory", "cpu", "max_pids", "max_fds"];

/// Memory is in bytes and processor time in seconds. `""` and `0` leave a limit unset.
pub fn parse(section: &Node, reader: Reader<'_>, limits: &mut Unenforced) -> Result<(), PolicyError> {
    for (key, value) in section.fields(&KEYS)?.into_iter().filter(|(_, value)| !value.is_unset()) {
        let limit = value.parse(|text| match key {
            "memory" => parse_size(text),
            "cpu" if ["0", "0s"].contains(&text) => Ok(0),
            "cpu" => parse_duration(text).map(|time| time.as_secs_f64().ceil() as u64),
            _ => text
                .parse::<u32>()
                .map(u64::from)
                .map_err(|_| format!("{text:?} is not a count; write a whole number, like 256")),
        })?;
        if limit > 0 {
            limits.set(format!("resources.{key}"), Value::from(limit), reader.source(value));
        }
    }
    Ok(())
}
