//! `clients.yaml`: the MCP clients that have a name.

use std::collections::{BTreeMap, BTreeSet};

use airlock_control::caller::LOCAL;
use airlock_policy::language::yaml::Node;
use airlock_policy::language::{MapKey, PolicyError, parse_bool};
use airlock_policy::spec::SessionName;
use airlock_policy::state_file::check_version;
use serde::Serialize;
use strum::{IntoStaticStr, VariantArray};

use super::Grant;

pub const FILE: &str = "clients.yaml";
const MOST_SESSIONS: usize = 1000;
const MOST_SPAWNS: usize = 10_000;

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Key {
    Version,
    RequireClient,
    Clients,
}

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum ClientKey {
    Owner,
    Grants,
    Bounds,
}

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum BoundKey {
    MaxSessions,
    MaxSpawnsPerHour,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Clients {
    pub require_client: bool,
    pub clients: BTreeMap<String, Client>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Client {
    pub owner: String,
    pub grants: BTreeSet<Grant>,
    pub bounds: Bounds,
}

/// `None` is no bound.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Bounds {
    pub max_sessions: Option<usize>,
    pub max_spawns_per_hour: Option<usize>,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { max_sessions: Some(8), max_spawns_per_hour: Some(60) }
    }
}

impl Bounds {
    pub const NONE: Self = Self { max_sessions: None, max_spawns_per_hour: None };

    fn parse(section: &Node) -> Result<Self, PolicyError> {
        let mut bounds = Self::default();
        for (key, value) in section.fields()? {
            bounds.set(key, value)?;
        }
        Ok(bounds)
    }

    pub(super) fn set(&mut self, key: BoundKey, value: &Node) -> Result<(), PolicyError> {
        let (bound, most) = match key {
            BoundKey::MaxSessions => (&mut self.max_sessions, MOST_SESSIONS),
            BoundKey::MaxSpawnsPerHour => (&mut self.max_spawns_per_hour, MOST_SPAWNS),
        };
        *bound = Some(value.parse(|text| {
            let number = text.parse().ok().filter(|number| *number <= most);
            number.ok_or_else(|| format!("{} cannot be {text:?}; use a number from 0 to {most}", key.name()))
        })?);
        Ok(())
    }
}

impl Clients {
    pub fn parse(root: &Node) -> Result<Self, PolicyError> {
        let mut file = Self::default();
        for (key, value) in root.fields()? {
            match key {
                Key::Version => check_version(value)?,
                Key::RequireClient => file.require_client = value.parse(parse_bool)?,
                Key::Clients => {
                    file.clients = value.entries()?.iter().map(client).collect::<Result<_, _>>()?
                }
            }
        }
        Ok(file)
    }
}

fn client((name, section): &(Node, Node)) -> Result<(String, Client), PolicyError> {
    let name = name.parse(parse_client)?;
    let mut client = Client { owner: name.clone(), grants: BTreeSet::new(), bounds: Bounds::default() };
    for (key, value) in section.fields()? {
        match key {
            ClientKey::Owner => client.owner = value.parse(str::parse::<SessionName>)?.as_str().to_owned(),
            ClientKey::Grants => client.grants = value.each(str::parse)?.into_iter().collect(),
            ClientKey::Bounds => client.bounds = Bounds::parse(value)?,
        }
    }
    Ok((name, client))
}

pub fn parse_client(text: &str) -> Result<String, &'static str> {
    match text.parse::<SessionName>()?.as_str() {
        LOCAL => Err("\"local\" is what the client without a name is called; choose another name"),
        name => Ok(name.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use airlock_policy::language::yaml;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parse(text: &str) -> Result<Clients, PolicyError> {
        Clients::parse(&yaml::parse(FILE, text.as_bytes())?)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_file_is_refused_or_grants_no_more(place in any::<prop::sample::Index>(), letter in "[ -~\n]?") {
            let mut text = "clients:\n  a:\n    grants: [agent.read]\n    bounds: {max_sessions: 2}\n".to_owned();
            let place = place.index(text.len());
            text.replace_range(place..=place, &letter);
            for client in parse(&text).into_iter().flat_map(|file| file.clients.into_values()) {
                prop_assert!(client.grants.iter().all(|grant| *grant == Grant::AgentRead), "{}", text);
                prop_assert!(client.bounds.max_sessions.is_some_and(|most| most <= MOST_SESSIONS), "{}", text);
            }
        }
    }
}
