//! The routes of a sandbox.

use airlock_proxy::{Credential, RequestRule};
use serde::Serialize;

use super::Cited;
use crate::blueprint::Blueprint;
use crate::language::{Network, RouteRule, Sourced};

#[derive(Serialize)]
pub struct RouteSummary {
    pub host: String,
    /// `None` for every port but those of SSH and plain HTTP.
    port: Option<u16>,
    secret: String,
    /// `None` for an agent's key, which goes where the agent put its stand-in.
    header: Option<String>,
    /// The variable that holds a stand-in.
    env: Option<String>,
    allow: Option<Vec<String>>,
    deny: Vec<String>,
    #[serde(flatten)]
    pub from: Cited,
}

impl RouteSummary {
    pub fn of_network(network: &Network) -> Vec<Self> {
        let texts = |rules: &Vec<RequestRule>| rules.iter().map(ToString::to_string).collect();
        let describe = |(host, Sourced { value: RouteRule { credential, env, requests }, source }): (
            &String,
            &Sourced<RouteRule>,
        )| Self {
            host: host.clone(),
            port: None,
            secret: credential.secret().to_owned(),
            header: match credential {
                Credential::Formatted { header, .. } | Credential::Basic { header, .. } => {
                    Some(header.clone())
                }
                Credential::Placeholder { .. } => None,
            },
            env: env.clone(),
            allow: requests.allow.as_ref().map(texts),
            deny: texts(&requests.deny),
            from: source.into(),
        };
        network.routes.iter().map(describe).collect()
    }

    /// The policy's, and those of the agent's keys.
    pub fn of_agent(blueprint: &Blueprint<'_>) -> Vec<Self> {
        let mut routes = Self::of_network(&blueprint.policy.network);
        for (profile, key) in
            blueprint.profile.iter().flat_map(|profile| blueprint.keys.iter().map(move |key| (profile, key)))
        {
            routes.extend(key.endpoints.iter().map(|(target, _)| Self {
                host: target.host.to_string(),
                port: Some(target.port),
                secret: key.secret_name(),
                header: None,
                env: Some(key.variable.clone()),
                allow: None,
                deny: Vec::new(),
                from: (&profile.source).into(),
            }));
        }
        routes
    }

    pub fn covers(&self, host: &str, port: u16) -> bool {
        self.host == host && self.port.is_none_or(|own| own == port)
    }

    /// For people: what it adds, and then a line for each further thing.
    pub fn lines(&self) -> Vec<String> {
        let port = self.port.filter(|port| *port != 443).map(|port| format!(":{port}")).unwrap_or_default();
        let stand_in = self.env.iter().map(|variable| format!("{variable} holds a stand-in"));
        let allowed = self.allow.iter().flatten().map(|rule| format!("allow {rule}"));
        let none = self.allow.iter().filter(|rules| rules.is_empty()).map(|_| "allow nothing".to_owned());
        let details =
            stand_in.chain(allowed).chain(none).chain(self.deny.iter().map(|rule| format!("deny {rule}")));
        let header = self
            .header
            .iter()
            .filter(|header| *header != "Authorization")
            .map(|header| format!("in the header {header}"));
        [format!("{}{port} gets the secret {}", self.host, self.secret)]
            .into_iter()
            .chain(header)
            .chain(details)
            .collect()
    }
}
