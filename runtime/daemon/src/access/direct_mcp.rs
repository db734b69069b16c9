//! The `direct_mcp` section of `wing.yaml`: what MCP clients on other machines may do on this wing.

use std::collections::BTreeSet;
use std::time::Duration;

use airlock_policy::language::yaml::Node;
use airlock_policy::language::{PolicyError, parse_bool};
use serde::Serialize;
use strum::{IntoStaticStr, VariantArray};

use super::bounds::{BoundKey, Bounds};
use super::duration::{DurationKey, serialize_duration};
use super::grant::Grant;

const LEASE: DurationKey = DurationKey { name: "lease", max: Duration::from_secs(15 * 60), max_text: "15m" };

#[derive(Clone, Copy, PartialEq, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Key {
    AllowGrants,
    DenyGrants,
    Disabled,
    MaxSessions,
    MaxSpawnsPerHour,
    Lease,
}

/// The rights of MCP clients on other machines.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct DirectMcp {
    /// Whether all such clients are rejected.
    pub disabled: bool,
    /// The grants of each client.
    pub grants: BTreeSet<Grant>,
    /// The bounds of each client.
    #[serde(flatten)]
    pub bounds: Bounds,
    /// How long the wing trusts the identity that the roost asserted for a client.
    #[serde(serialize_with = "serialize_duration")]
    pub lease: Duration,
}

impl Default for DirectMcp {
    fn default() -> Self {
        Self { disabled: false, grants: Grant::all(), bounds: Bounds::default(), lease: LEASE.max }
    }
}

impl DirectMcp {
    pub(super) fn parse(section: &Node) -> Result<Self, PolicyError> {
        let mut config = Self::default();
        let mut has_grant_list = false;
        for (key, value) in section.fields()? {
            match key {
                Key::AllowGrants | Key::DenyGrants if has_grant_list => {
                    return Err(value.error("there are both allow_grants and deny_grants; keep one"));
                }
                Key::AllowGrants => config.grants = Grant::parse_list(value)?,
                Key::DenyGrants => config.grants = &Grant::all() - &Grant::parse_list(value)?,
                Key::Disabled => config.disabled = value.parse(parse_bool)?,
                Key::Lease => config.lease = value.parse(|text| LEASE.parse(text))?,
                Key::MaxSessions => config.bounds.set(BoundKey::MaxSessions, value)?,
                Key::MaxSpawnsPerHour => config.bounds.set(BoundKey::MaxSpawnsPerHour, value)?,
            }
            has_grant_list |= matches!(key, Key::AllowGrants | Key::DenyGrants);
        }
        Ok(config)
    }
}
