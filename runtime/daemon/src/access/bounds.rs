//! The limits on how many sessions a client may start.

use airlock_policy::language::yaml::Node;
use airlock_policy::language::{MapKey, PolicyError};
use serde::Serialize;
use strum::{IntoStaticStr, VariantArray};

/// The highest value that `max_sessions` may have.
pub(super) const SESSIONS_LIMIT: usize = 1000;
/// The highest value that `max_spawns_per_hour` may have.
const SPAWNS_LIMIT: usize = 10_000;

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum BoundKey {
    MaxSessions,
    MaxSpawnsPerHour,
}

/// One client's limits. `None` means unlimited.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Bounds {
    /// How many sessions may run at once.
    pub max_sessions: Option<usize>,
    /// How many sessions may start within any hour.
    pub max_spawns_per_hour: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
#[error("{key} cannot be {text:?}; use a number from 0 to {limit}")]
struct InvalidBound {
    key: &'static str,
    text: String,
    limit: usize,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { max_sessions: Some(8), max_spawns_per_hour: Some(60) }
    }
}

impl Bounds {
    pub(crate) const UNLIMITED: Self = Self { max_sessions: None, max_spawns_per_hour: None };

    pub(super) fn parse(section: &Node) -> Result<Self, PolicyError> {
        let mut bounds = Self::default();
        for (key, value) in section.fields()? {
            bounds.set(key, value)?;
        }
        Ok(bounds)
    }

    pub(super) fn set(&mut self, key: BoundKey, value: &Node) -> Result<(), PolicyError> {
        let (bound, limit) = match key {
            BoundKey::MaxSessions => (&mut self.max_sessions, SESSIONS_LIMIT),
            BoundKey::MaxSpawnsPerHour => (&mut self.max_spawns_per_hour, SPAWNS_LIMIT),
        };
        let number = value.parse(|text| match text.parse() {
            Ok(number) if number <= limit => Ok(number),
            _ => Err(InvalidBound { key: key.name(), text: text.to_owned(), limit }),
        })?;
        *bound = Some(number);
        Ok(())
    }
}
