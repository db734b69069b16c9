//! What a reload cannot change, because the sandbox was built with it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use airlock_base::AbsPath;
use airlock_proxy::{Host, Rules};
use airlock_sandbox::Source;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::blueprint::Blueprint;
use crate::language::value_of;
use crate::spec::{SessionSpec, ToolSpec};

#[derive(Serialize, Deserialize)]
pub struct Launch {
    sections: BTreeMap<String, String>,
    variables: BTreeSet<OsString>,
    local_ports: BTreeSet<u16>,
    published: BTreeMap<u16, u16>,
    /// The hosts that have a certificate.
    routes: BTreeSet<Host>,
    tools: BTreeSet<String>,
    secret_files: BTreeSet<AbsPath>,
}

impl Launch {
    pub fn new(blueprint: &Blueprint<'_>, spec: &SessionSpec) -> Self {
        let (network, stand_ins) = (&spec.sandbox.network, blueprint.stand_ins());
        Self {
            sections: sections(blueprint),
            variables: spec
                .sandbox
                .env
                .keys()
                .filter(|name| !stand_ins.contains_key(*name))
                .cloned()
                .collect(),
            local_ports: network.local_ports.clone(),
            published: network.published.clone(),
            routes: network
                .routes
                .iter()
                .filter(|route| !route.is_plain_http)
                .map(|route| route.host.clone())
                .collect(),
            tools: spec.tools.keys().cloned().collect(),
            secret_files: secret_files(blueprint),
        }
    }

    /// Takes the routes out of `network` that need a restart, and names all the changes that do.
    pub fn hold_back(
        &mut self,
        blueprint: &Blueprint<'_>,
        network: &mut Rules,
        tools: &BTreeMap<String, ToolSpec>,
    ) -> Vec<String> {
        let changed =
            sections(blueprint).into_iter().filter(|(key, now)| self.sections.get(key) != Some(now));
        let mut waiting: Vec<String> = changed.map(|(key, _)| format!("the change to {key}")).collect();
        waiting.extend(
            network.local_ports.difference(&self.local_ports).map(|port| format!("local port {port}")),
        );
        let unbound =
            network.published.iter().filter(|(outside, inside)| self.published.get(outside) != Some(inside));
        waiting.extend(unbound.map(|(_, inside)| format!("publishing port {inside}")));
        let uncertified =
            network.routes.extract_if(.., |route| !route.is_plain_http && !self.routes.contains(&route.host));
        waiting.extend(uncertified.map(|route| format!("the route to {}", route.host)));
        let unlinked = tools.keys().filter(|tool| !self.tools.contains(*tool));
        waiting.extend(
            unlinked.map(|tool| format!("the name {tool} on PATH (`airlock exec {tool}` works now)")),
        );
        let held = blueprint
            .withheld()
            .into_iter()
            .filter(|variable| self.variables.contains(&OsString::from(variable)));
        waiting.extend(held.map(|variable| format!("withholding ${variable}, which the agent already has")));
        let files = secret_files(blueprint);
        waiting.extend(
            files.difference(&self.secret_files).map(|file| format!("hiding {file}, which holds a secret")),
        );
        self.published.retain(|outside, inside| network.published.get(outside) == Some(inside));
        waiting
    }
}

fn secret_files(blueprint: &Blueprint<'_>) -> BTreeSet<AbsPath> {
    blueprint.policy.secrets.values().filter_map(|secret| secret.value.file().cloned()).collect()
}

/// The keys that only a launch applies, each with its meaning: not the lines that it stands on.
fn sections(blueprint: &Blueprint<'_>) -> BTreeMap<String, String> {
    let policy = blueprint.policy;
    let written = policy.fs.iter().filter(|rule| rule.source.place != Source::BUILT_IN);
    let fs: BTreeSet<_> =
        written.map(|rule| (&rule.path, rule.access, rule.source.layer, rule.source.depth)).collect();
    let stand_ins = policy.network.routes.values().filter_map(|route| route.value.env.as_deref());
    let env: BTreeSet<_> = policy.env.iter().map(|rule| rule.value.name()).chain(stand_ins).collect();
    let settings: Vec<_> = policy.agent_settings.iter().map(|(agent, file)| (agent, &file.value)).collect();
    let network = &policy.network;
    let proxy = network
        .upstream_proxy
        .as_ref()
        .map(|choice| rmp_serde::to_vec(&choice.value).ok().map(Sha256::digest));
    let sections = [
        ("sandbox", format!("{:?}", value_of(&policy.backend))),
        ("resources", format!("{:?}", policy.resources())),
        ("agent_key", value_of(&network.agent_holds_key).to_string()),
        ("upstream_proxy", format!("{proxy:?}")),
        ("extra_ca", format!("{:?}", BTreeSet::from_iter(network.extra_ca.iter().map(|file| &file.value)))),
        ("base", format!("{:?}", [&policy.fs_base, &policy.env_base].map(value_of))),
        ("fs", format!("{fs:?}")),
        ("env", format!("{env:?}")),
        ("ssh_agent", value_of(&policy.ssh_agent).to_string()),
        ("dangerously_skip_permissions", value_of(&policy.skip_permissions).to_string()),
        ("agent_settings", format!("{settings:?}")),
        ("shell", value_of(&policy.shell)),
        ("audit", value_of(&policy.audit).to_string()),
        ("trace", value_of(&policy.trace).to_string()),
    ];
    sections.into_iter().map(|(key, meaning)| (key.to_owned(), meaning)).collect()
}
