//! The `direct_mcp` section of `wing.yaml`: what agents on other machines may do here.

use std::collections::BTreeSet;
use std::time::Duration;

use airlock_policy::language::yaml::Node;
use airlock_policy::language::{PolicyError, parse_bool, parse_duration};
use serde::Serialize;
use strum::{IntoStaticStr, VariantArray};

use super::clients::BoundKey;
use super::wing::in_words;
use super::{Bounds, Grant};

const LONGEST_LEASE: Duration = Duration::from_secs(15 * 60);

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

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct DirectMcp {
    pub disabled: bool,
    pub grants: BTreeSet<Grant>,
    #[serde(flatten)]
    pub bounds: Bounds,
    /// How long the roost's word for who a client is holds.
    #[serde(serialize_with = "in_words")]
    pub lease: Duration,
}

impl Default for DirectMcp {
    fn default() -> Self {
        Self { disabled: false, grants: Grant::ALL.into(), bounds: Bounds::default(), lease: LONGEST_LEASE }
    }
}

impl DirectMcp {
    pub fn parse(section: &Node) -> Result<Self, PolicyError> {
        let (mut direct, mut has_grants) = (Self::default(), false);
        for (key, value) in section.fields()? {
            match key {
                Key::AllowGrants | Key::DenyGrants if std::mem::replace(&mut has_grants, true) => {
                    return Err(value.error("there are both allow_grants and deny_grants; keep one"));
                }
                Key::AllowGrants | Key::DenyGrants => {
                    let listed = value.each(str::parse::<Grant>)?;
                    direct.grants.retain(|grant| listed.contains(grant) == (key == Key::AllowGrants));
                }
                Key::Disabled => direct.disabled = value.parse(parse_bool)?,
                Key::Lease => direct.lease = value.parse(parse_lease)?,
                Key::MaxSessions => direct.bounds.set(BoundKey::MaxSessions, value)?,
                Key::MaxSpawnsPerHour => direct.bounds.set(BoundKey::MaxSpawnsPerHour, value)?,
            }
        }
        Ok(direct)
    }
}

fn parse_lease(text: &str) -> Result<Duration, String> {
    let lease =
        parse_duration(text).ok().filter(|time| (Duration::from_secs(1)..=LONGEST_LEASE).contains(time));
    lease.ok_or_else(|| format!("lease cannot be {text:?}; use a time from 1s to 15m"))
}
