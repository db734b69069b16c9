//! The agent's own API keys. Each becomes a secret of the session, and the agent gets a placeholder, which the proxy
//! replaces with the key.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use airlock_base::Secret;
use airlock_proxy::{Host, Target};

use crate::language::{Network, PolicyError, value_or_default};
use crate::profile::{Endpoint, Profile, Provider};
use crate::spec::{MIN_SECRET_LEN, PLACEHOLDER_PREFIX, SecretSpec};

/// The text that `variable` holds instead of a secret. It is the same in every session, because agents remember
/// which key they were given.
pub fn placeholder(variable: &str) -> String {
    format!("{PLACEHOLDER_PREFIX}{variable}")
}

/// An API key that the launcher has and the agent does not get.
pub struct AgentKey {
    pub variable: String,
    value: OsString,
    /// The servers that may receive the key.
    pub endpoints: Vec<Endpoint>,
}

impl AgentKey {
    /// The key's name among the session's secrets. The `$` keeps it distinct from every name in a policy.
    pub fn secret_name(&self) -> String {
        format!("${}", self.variable)
    }

    pub fn secret_spec(&self) -> SecretSpec {
        SecretSpec::from_value(Secret::new(self.value.as_bytes().trim_ascii()), "the agent's key".to_owned())
    }
}

/// Finds the keys that are replaced with placeholders. `lookup` returns a variable's value.
pub fn find_agent_keys(
    profile: &Profile,
    provider: Option<&Provider>,
    network: &Network,
    lookup: impl Fn(&str) -> Option<OsString>,
) -> Result<Vec<AgentKey>, PolicyError> {
    // A custom provider replaces the profile's hosts, unless the profile has keys for several providers.
    let main_hosts: BTreeSet<_> = profile.keys.iter().map(|key| key.hosts.first()).collect();
    let uses_profile_hosts = provider.is_none() || main_hosts.len() > 1;
    let mut keys = Vec::new();
    for key in &profile.keys {
        let variable = &key.name;
        let Some(value) = lookup(variable) else { continue };
        // A shorter value is a dummy key for a local server that does not check it.
        if value.as_bytes().trim_ascii().len() < MIN_SECRET_LEN {
            continue;
        }
        // On a reload, a placeholder means that the session started with a route, which it must keep.
        if value_or_default(&network.agent_holds_key) && value != *placeholder(variable) {
            continue;
        }
        let mut endpoints = Vec::new();
        if uses_profile_hosts {
            endpoints.extend(key.hosts.iter().map(|host| https_endpoint(host)));
        }
        endpoints.extend(provider.map(Provider::endpoint));
        if !endpoints.is_empty() {
            keys.push(AgentKey { variable: variable.clone(), value, endpoints });
        } else if let Some(choice) = &network.agent_holds_key {
            let message = format!(
                "the agent's profile names no host for ${variable}; write `keys: {{{variable}: HOST}}` there"
            );
            return Err(PolicyError::at(&choice.source, message));
        }
    }
    Ok(keys)
}

pub fn https_endpoint(host: &str) -> Endpoint {
    Endpoint { target: Target { host: Host::Name(host.to_owned()), port: 443 }, is_plain_http: false }
}
