//! The `resources` section.

use serde_json::Value;

use super::reader::Reader;
use super::schema::text_or_number;
use super::table::{Key, read_section, section_schema};
use crate::language::model::resources::{Amount, Limit, Limits};
use crate::language::model::sourced::Sourced;
use crate::language::syntax::error::PolicyError;
use crate::language::syntax::values::{ValueError, parse_count, parse_duration, parse_size};
use crate::language::syntax::yaml::Node;

const KEYS: &[Key<Limits>] = &[
    Key::new("memory", "Memory, like 2GB.", text_or_number, |limits, value, reader| {
        set(limits, Limit::Memory, reader.value(value, |text| parse_amount(text, parse_size))?)
    }),
    Key::new("cpu", "Processor time, like 300s.", text_or_number, |limits, value, reader| {
        set(limits, Limit::Cpu, reader.value(value, |text| parse_amount(text, parse_seconds))?)
    }),
    Key::new("max_pids", "The number of processes.", text_or_number, |limits, value, reader| {
        set(limits, Limit::MaxPids, reader.value(value, |text| parse_amount(text, parse_count))?)
    }),
    Key::new("max_fds", "The number of open files.", text_or_number, |limits, value, reader| {
        set(limits, Limit::MaxFds, reader.value(value, |text| parse_amount(text, parse_count))?)
    }),
    Key::new(
        "tmp",
        "The size of /tmp and /dev/shm together, like 4GB.",
        text_or_number,
        |limits, value, reader| {
            set(limits, Limit::Tmp, reader.value(value, |text| parse_amount(text, parse_size))?)
        },
    ),
    Key::new(
        "layer",
        "The size of the private layer, like 20GB.",
        text_or_number,
        |limits, value, reader| {
            set(limits, Limit::Layer, reader.value(value, |text| parse_amount(text, parse_size))?)
        },
    ),
];

pub fn schema() -> Value {
    section_schema(KEYS)
}

pub fn read(section: &Node, reader: Reader<'_>) -> Result<Limits, PolicyError> {
    let mut limits = Limits::new();
    read_section(KEYS, &mut limits, section, reader)?;
    Ok(limits)
}

/// An amount of 0 leaves the limit unset.
fn set(limits: &mut Limits, limit: Limit, amount: Sourced<Amount>) -> Result<(), PolicyError> {
    if amount.value != Amount::AtMost(0) {
        limits.insert(limit, amount);
    }
    Ok(())
}

/// Parses `unlimited`, or else a number with `parse_number`.
fn parse_amount(text: &str, parse_number: fn(&str) -> Result<u64, ValueError>) -> Result<Amount, ValueError> {
    if text.eq_ignore_ascii_case("unlimited") {
        return Ok(Amount::Unlimited);
    }
    parse_number(text).map(Amount::AtMost)
}

/// Parses a duration or zero, and rounds it up to whole seconds.
fn parse_seconds(text: &str) -> Result<u64, ValueError> {
    if ["0", "0s"].contains(&text) {
        return Ok(0);
    }
    Ok(parse_duration(text)?.as_secs_f64().ceil() as u64)
}
