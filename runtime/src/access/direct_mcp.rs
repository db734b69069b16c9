//! The `direct_mcp` section of `wing.yaml`: what agents on other machines may do here.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;

use super::wing::in_words;
use super::{Bounds, Grant};
use crate::policy::yaml::Node;
use crate::policy::{PolicyError, parse_bool, parse_duration};

const KEYS: [&str; 6] =
    ["allow_grants", "deny_grants", "disabled", "max_sessions", "max_spawns_per_hour", "lease"];
const LONGEST_LEASE: Duration = Duration::from_secs(15 * 60);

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
        for (key, value) in section.fields(&KEYS)? {
            match key {
                "allow_grants" | "deny_grants" if std::mem::replace(&mut has_grants, true) => {
                    return Err(value.error("there are both allow_grants and deny_grants; keep one"));
                }
                "allow_grants" | "deny_grants" => {
                    let listed = value.each(str::parse::<Grant>)?;
                    direct.grants.retain(|grant| listed.contains(grant) == (key == "allow_grants"));
                }
                "disabled" => direct.disabled = value.parse(parse_bool)?,
                "lease" => direct.lease = value.parse(parse_lease)?,
                bound => direct.bounds.set(bound, value)?,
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
