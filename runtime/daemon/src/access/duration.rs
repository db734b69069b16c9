//! The durations in `wing.yaml`.

use std::time::Duration;

use airlock_policy::language::parse_duration;
use serde::Serializer;

/// A key whose value is a duration from one second to `max`.
pub struct DurationKey {
    pub name: &'static str,
    pub max: Duration,
    /// `max` as the user would write it.
    pub max_text: &'static str,
}

#[derive(Debug, thiserror::Error)]
#[error("{key} cannot be {text:?}; use a time from 1s to {max}")]
pub struct InvalidDuration {
    key: &'static str,
    text: String,
    max: &'static str,
}

impl DurationKey {
    pub fn parse(&self, text: &str) -> Result<Duration, InvalidDuration> {
        match parse_duration(text) {
            Ok(duration) if (Duration::from_secs(1)..=self.max).contains(&duration) => Ok(duration),
            _ => Err(InvalidDuration { key: self.name, text: text.to_owned(), max: self.max_text }),
        }
    }
}

/// Serializes a duration as text, such as `12h`.
pub fn serialize_duration<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_duration(*duration))
}
