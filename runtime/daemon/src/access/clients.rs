//! `clients.yaml`: the grants and bounds of each named MCP client.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use airlock_control::caller::LOCAL;
use airlock_policy::language::yaml::Node;
use airlock_policy::language::{PolicyError, parse_bool};
use airlock_policy::spec::SessionName;
use airlock_policy::state_file::check_version;
use serde::Serialize;
use strum::{IntoStaticStr, VariantArray};

use super::bounds::Bounds;
use super::grant::Grant;

pub const FILE: &str = "clients.yaml";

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

/// Why a text cannot be the name of a client.
#[derive(Debug, thiserror::Error)]
pub enum ClientNameError {
    /// The name breaks the rules for session names, which client names follow too.
    #[error("{0}")]
    Invalid(<SessionName as FromStr>::Err),
    /// The name is `local`.
    #[error("\"local\" is reserved for the client without a name; choose another name")]
    Reserved,
}

impl Clients {
    pub fn parse(root: &Node) -> Result<Self, PolicyError> {
        let mut file = Self::default();
        for (key, value) in root.fields()? {
            match key {
                Key::Version => check_version(value)?,
                Key::RequireClient => file.require_client = value.parse(parse_bool)?,
                Key::Clients => {
                    for (name, section) in value.entries()? {
                        let name = name.parse(parse_client_name)?;
                        let client = Client::parse(&name, section)?;
                        file.clients.insert(name, client);
                    }
                }
            }
        }
        Ok(file)
    }
}

impl Client {
    fn parse(name: &str, section: &Node) -> Result<Self, PolicyError> {
        let mut client = Self { owner: name.to_owned(), grants: BTreeSet::new(), bounds: Bounds::default() };
        for (key, value) in section.fields()? {
            match key {
                ClientKey::Owner => {
                    client.owner = value.parse(str::parse::<SessionName>)?.as_str().to_owned()
                }
                ClientKey::Grants => client.grants = Grant::parse_list(value)?,
                ClientKey::Bounds => client.bounds = Bounds::parse(value)?,
            }
        }
        Ok(client)
    }
}

/// Validates the name of an MCP client.
pub fn parse_client_name(text: &str) -> Result<String, ClientNameError> {
    match text.parse::<SessionName>().map_err(ClientNameError::Invalid)?.as_str() {
        LOCAL => Err(ClientNameError::Reserved),
        name => Ok(name.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use airlock_policy::language::yaml;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::access::bounds::SESSIONS_LIMIT;

    fn parse(text: &str) -> Result<Clients, PolicyError> {
        Clients::parse(&yaml::parse(FILE, text.as_bytes())?)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_file_is_rejected_or_grants_no_more(
            position in any::<prop::sample::Index>(),
            replacement in "[ -~\n]?",
        ) {
            let mut text = "clients:\n  a:\n    grants: [agent.read]\n    bounds: {max_sessions: 2}\n".to_owned();
            let position = position.index(text.len());
            text.replace_range(position..=position, &replacement);
            for client in parse(&text).into_iter().flat_map(|file| file.clients.into_values()) {
                prop_assert!(client.grants.iter().all(|grant| *grant == Grant::AgentRead), "{}", text);
                prop_assert!(client.bounds.max_sessions.is_some_and(|max| max <= SESSIONS_LIMIT), "{}", text);
            }
        }
    }
}
