//! The policy of a running session, read from what enforces it rather than from files that may have changed since.

use std::collections::BTreeMap;
use std::fmt::Display;

use airlock_policy::spec::ArgumentPattern;
use airlock_proxy::{Route, Rules};
use airlock_sandbox::{Resources, Visibility};
use serde::Serialize;

use super::live::Live;

/// What a session is allowed now. It names variables and secrets, and holds no value of either.
#[derive(Serialize)]
pub struct InForce {
    is_revoked: bool,
    fs: Vec<Path>,
    network: Reach,
    env: Vec<String>,
    resources: Resources,
    tools: BTreeMap<String, Tool>,
}

#[derive(Serialize)]
struct Path {
    path: String,
    access: Visibility,
    exists: bool,
    source: String,
}

#[derive(Serialize)]
struct Reach {
    mode: &'static str,
    hosts: Vec<String>,
    allowed_by_hand: Vec<String>,
    denied_by_hand: Vec<String>,
    ports: Vec<String>,
    local_ports: Vec<String>,
    published: Vec<String>,
    /// For each host, the secrets that its route adds.
    routes: Vec<(String, Vec<String>)>,
}

#[derive(Serialize)]
struct Tool {
    network: Reach,
    secrets: Vec<String>,
    allow: Option<Vec<ArgumentPattern>>,
    deny: Vec<ArgumentPattern>,
}

impl Live {
    pub fn in_force(&self) -> InForce {
        let paths = self.broker.view.decisions().map(|(path, access, exists, source)| Path {
            path: path.to_string(),
            access,
            exists,
            source: source.place.clone(),
        });
        let tools = self.tools.iter().map(|(name, tool)| {
            let (network, arguments) = (Reach::new(&tool.spec.sandbox.network), tool.spec.arguments.clone());
            let secrets = words(tool.spec.secret_env.values());
            (name.clone(), Tool { network, secrets, allow: arguments.allow, deny: arguments.deny })
        });
        InForce {
            is_revoked: self.broker.context.session.authority().is_cancelled(),
            fs: paths.collect(),
            network: Reach::new(&self.network.current()),
            env: self.variables.clone(),
            resources: self.broker.context.boundary.spec.resources,
            tools: tools.collect(),
        }
    }
}

impl Reach {
    fn new(rules: &Rules) -> Self {
        let by_hand = |wanted| {
            words(rules.by_hand.iter().filter(|(_, is_allowed)| *is_allowed == wanted).map(|(host, _)| host))
        };
        let route = |route: &Route| {
            (route.host.to_string(), words(route.credentials.iter().map(|added| added.secret())))
        };
        Self {
            mode: rules.mode.name(),
            hosts: words(&rules.allowed),
            allowed_by_hand: by_hand(true),
            denied_by_hand: by_hand(false),
            ports: words(&rules.ports),
            local_ports: words(&rules.local_ports),
            published: words(rules.published.iter().map(|(outside, inside)| format!("{outside}:{inside}"))),
            routes: rules.routes.iter().map(route).collect(),
        }
    }
}

fn words(items: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}
