//! The parts of a policy that are fixed when the sandbox is built, so that a reload cannot change them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};

use airlock_base::AbsPath;
use airlock_proxy::{Host, Rules};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::language::{Policy, value_or_default};
use crate::resolve::ResolvedPolicy;
use crate::spec::{SessionSpec, ToolSpec};

/// What the session was launched with.
#[derive(Serialize, Deserialize)]
pub struct LaunchSnapshot {
    /// The result of [`launch_only_keys`].
    launch_only_keys: BTreeMap<String, String>,
    /// The names of the agent's variables that hold real values, and not placeholders.
    variables: BTreeSet<OsString>,
    /// The hosts of the routes for which the proxy has a certificate.
    routes: BTreeSet<Host>,
    /// The tools that are on the session's `PATH`.
    tools: BTreeSet<String>,
    /// The files that are hidden because they hold secrets.
    secret_files: BTreeSet<AbsPath>,
}

impl LaunchSnapshot {
    pub fn new(resolved: &ResolvedPolicy<'_>, spec: &SessionSpec) -> Self {
        let network = &spec.sandbox.network;
        let placeholders = resolved.placeholders();
        let tls_routes = network.routes.iter().filter(|route| !route.is_plain_http);
        Self {
            launch_only_keys: launch_only_keys(resolved.policy),
            variables: spec
                .sandbox
                .env
                .keys()
                .filter(|name| !placeholders.contains_key(*name))
                .cloned()
                .collect(),
            routes: tls_routes.map(|route| route.host.clone()).collect(),
            tools: spec.tools.keys().cloned().collect(),
            secret_files: secret_files(resolved.policy),
        }
    }

    /// Describes each change that needs a restart, and removes from `network` the routes that need one.
    pub fn defer_changes(
        &self,
        resolved: &ResolvedPolicy<'_>,
        network: &mut Rules,
        tools: &BTreeMap<String, ToolSpec>,
    ) -> Vec<String> {
        let mut deferred = Vec::new();
        for (key, value) in launch_only_keys(resolved.policy) {
            if self.launch_only_keys.get(&key) != Some(&value) {
                deferred.push(format!("the change to {key}"));
            }
        }
        for route in
            network.routes.extract_if(.., |route| !route.is_plain_http && !self.routes.contains(&route.host))
        {
            deferred.push(format!("the route to {}", route.host));
        }
        for tool in tools.keys().filter(|tool| !self.tools.contains(*tool)) {
            deferred.push(format!("the name {tool} on PATH (`airlock exec {tool}` works now)"));
        }
        for variable in resolved.secret_variables() {
            if self.variables.contains(OsStr::new(variable)) {
                deferred.push(format!("withholding ${variable}, which the agent already has"));
            }
        }
        for file in secret_files(resolved.policy).difference(&self.secret_files) {
            deferred.push(format!("hiding {file}, which holds a secret"));
        }
        deferred
    }
}

fn secret_files(policy: &Policy) -> BTreeSet<AbsPath> {
    policy.secrets.values().filter_map(|secret| secret.value.file().cloned()).collect()
}

/// The keys that only a launch applies, each with a text that changes when its value does. The text leaves out line
/// numbers.
fn launch_only_keys(policy: &Policy) -> BTreeMap<String, String> {
    let network = &policy.network;
    let env: BTreeSet<_> =
        policy.env.iter().map(|rule| rule.value.name()).chain(network.placeholder_variables()).collect();
    let settings: Vec<_> = policy.agent_settings.iter().map(|(agent, file)| (agent, &file.value)).collect();
    // The defaults are left out, because they depend on the process that reads the policy.
    let limits: Vec<_> = policy.limits.iter().map(|(limit, amount)| (limit, amount.value)).collect();
    // The proxy is hashed, because its URL may contain a password.
    let proxy =
        network.upstream_proxy.as_ref().map(|proxy| rmp_serde::to_vec(&proxy.value).ok().map(Sha256::digest));
    let keys = [
        ("sandbox", format!("{:?}", value_or_default(&policy.backend))),
        ("resources", format!("{limits:?}")),
        ("agent_key", value_or_default(&network.agent_holds_key).to_string()),
        ("agent_login", format!("{:?}", network.agent_login.as_ref().map(|login| login.value))),
        ("upstream_proxy", format!("{proxy:?}")),
        ("extra_ca", format!("{:?}", BTreeSet::from_iter(network.extra_ca.iter().map(|file| &file.value)))),
        (
            "database_env",
            format!("{:?}", BTreeSet::from_iter(network.database_env.iter().map(|entry| &entry.value))),
        ),
        ("base", format!("{:?}", [&policy.fs_base, &policy.env_base].map(value_or_default))),
        ("env", format!("{env:?}")),
        ("ssh_agent", value_or_default(&policy.ssh_agent_setting()).to_string()),
        ("signing", format!("{:?}", policy.signing.as_ref().map(|signing| signing.value))),
        ("debugging", policy.allows_debugging().to_string()),
        ("containers", value_or_default(&policy.containers).to_string()),
        ("gpu", value_or_default(&policy.gpu).to_string()),
        ("dangerously_skip_permissions", value_or_default(&policy.skip_permissions).to_string()),
        ("agent_settings", format!("{settings:?}")),
        ("shell", value_or_default(&policy.shell)),
        ("undo", format!("{:?}", policy.undo.retention())),
        ("history", format!("{:?}", policy.history.retention())),
        (
            "notify",
            format!(
                "{:?}",
                policy.notify.as_ref().map(|notify| Sha256::digest(notify.value.words().join("\0")))
            ),
        ),
        ("audit", value_or_default(&policy.audit).to_string()),
        ("trace", value_or_default(&policy.trace).to_string()),
    ];
    keys.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}
