//! The agent's own API keys: each becomes a secret of the session, and the agent gets a stand-in that a route swaps.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use airlock_base::Secret;
use airlock_proxy::{Credential, Host, RequestRules, Route, Rules, Target};

use super::Blueprint;
use crate::language::{Network, PolicyError, Sourced, value_of};
use crate::spec::{SHORTEST_SECRET, STAND_IN_PREFIX, SecretSpec, SourceSpec};

/// What stands in `variable` for a secret. It is the same in every session, as agents remember which key they were given.
pub fn stand_in(variable: &str) -> String {
    format!("{STAND_IN_PREFIX}{variable}")
}

/// The stand-ins that the routes of `network` ask for.
pub fn stand_ins(network: &Network) -> impl Iterator<Item = (OsString, OsString)> {
    network
        .routes
        .values()
        .flat_map(|route| &route.value.env)
        .map(|variable| (variable.into(), stand_in(variable).into()))
}

/// A key that the launcher has and the agent does not get.
pub struct AgentKey {
    pub variable: String,
    value: OsString,
    /// Where it may be sent, and whether without TLS.
    pub endpoints: Vec<(Target, bool)>,
}

impl AgentKey {
    /// No secret of a policy can have this name.
    pub fn secret_name(&self) -> String {
        format!("${}", self.variable)
    }

    pub fn secret(&self) -> SecretSpec {
        let source = SourceSpec::Value(Secret::new(self.value.as_bytes().trim_ascii()));
        SecretSpec {
            place: "the agent's key".to_owned(),
            source,
            fields: Vec::new(),
            timeout: Duration::from_secs(1),
            refresh: None,
        }
    }
}

impl Blueprint<'_> {
    pub(super) fn find_agent_keys(&self) -> Result<Vec<AgentKey>, PolicyError> {
        let (keys, choice) =
            (self.profile.iter().flat_map(|profile| &profile.keys), &self.policy.network.agent_holds_key);
        // Another provider takes the place of the usual one, but not of several.
        let keeps_usual = self.provider.is_none()
            || BTreeSet::from_iter(keys.clone().map(|(_, hosts)| hosts.first())).len() > 1;
        let mut found = Vec::new();
        for (variable, hosts) in keys {
            // A shorter one is a word that a local server does not check.
            let Some(value) = self
                .variable(variable)
                .filter(|value| value.as_bytes().trim_ascii().len() >= SHORTEST_SECRET)
            else {
                continue;
            };
            // A reload finds the stand-in of a session that began with routes, and has to keep those.
            if value_of(choice) && value != *stand_in(variable) {
                continue;
            }
            let usual = hosts
                .iter()
                .filter(|_| keeps_usual)
                .map(|host| (Target { host: Host::Name(host.clone()), port: 443 }, false));
            let endpoints: Vec<_> =
                usual.chain(self.provider.iter().map(|provider| provider.endpoint())).collect();
            match (&endpoints[..], choice) {
                ([], Some(Sourced { source, .. })) => {
                    return Err(PolicyError::at(
                        source,
                        format_args!(
                            "the agent's profile names no host for ${variable}; write `keys: {{{variable}: HOST}}` there"
                        ),
                    ));
                }
                ([], None) => {}
                _ => found.push(AgentKey { variable: variable.clone(), value, endpoints }),
            }
        }
        Ok(found)
    }

    /// The agent's rules, as the proxy takes them.
    pub fn rules(&self) -> Result<Rules, PolicyError> {
        let mut rules = self.network().rules()?;
        for (key, (target, is_plain)) in
            self.keys.iter().flat_map(|key| key.endpoints.iter().map(move |endpoint| (key, endpoint)))
        {
            let credential =
                Credential::Placeholder { secret: key.secret_name(), placeholder: stand_in(&key.variable) };
            match rules.routes.iter_mut().find(|route| route.covers(target)) {
                Some(route) => route.credentials.insert(0, credential),
                None => rules.routes.push(Route {
                    host: target.host.clone(),
                    port: Some(target.port),
                    is_plain_http: *is_plain,
                    allows_host: false,
                    credentials: vec![credential],
                    requests: RequestRules::default(),
                }),
            }
        }
        Ok(rules)
    }

    /// The agent's variables that hold a stand-in.
    pub fn stand_ins(&self) -> BTreeMap<OsString, OsString> {
        let keys = self.keys.iter().map(|key| (key.variable.clone().into(), stand_in(&key.variable).into()));
        keys.chain(stand_ins(&self.policy.network)).collect()
    }
}
