//! Works out what a running session's policy is now, from how its launcher came by it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;

use airlock_actors::{Reload, SessionSpec};
use airlock_proxy::Host;
use airlock_sandbox::{AbsPath, resolve};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::blueprint::{Blueprint, builtin, egress, secret_spec};
use crate::policy::{Layers, PolicyError, PolicyFlags, value_of};
use crate::profile::Profiles;
use crate::setting::Setting;
use crate::state_dir::StateDir;
use crate::{Context, Error, trust};

/// What the daemon keeps for a session. It holds no secret's value and none of the agent's keys, but may hold the
/// launcher's `HTTPS_PROXY` with its password.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub flags: PolicyFlags,
    profile: Option<String>,
    home: AbsPath,
    cwd: AbsPath,
    workspace: AbsPath,
    /// The launcher's variables that a policy is read against.
    env: Vec<(OsString, OsString)>,
    /// For each secret that the session holds, its rule as text.
    secrets: BTreeMap<String, String>,
    launch: Launch,
}

/// What is settled when the sandbox is built.
#[derive(Serialize, Deserialize)]
struct Launch {
    sections: BTreeMap<String, String>,
    variables: BTreeSet<OsString>,
    local_ports: BTreeSet<u16>,
    published: BTreeMap<u16, u16>,
    /// The hosts that have a certificate.
    routes: BTreeSet<Host>,
    tools: BTreeSet<String>,
    secret_files: BTreeSet<AbsPath>,
}

impl Origin {
    pub fn new(flags: &PolicyFlags, blueprint: &Blueprint<'_>, spec: &SessionSpec) -> Self {
        let setting = blueprint.setting;
        let provider = blueprint.provider.iter().map(|provider| provider.variable.as_str());
        let further = builtin::MOVED_BY.iter().map(|(_, variable)| *variable).chain(provider);
        let mut env = blueprint.tool_env();
        env.extend(further.filter_map(|name| Some((name.into(), blueprint.variable(name)?))));
        env.extend(
            egress::VARIABLES
                .as_flattened()
                .iter()
                .filter_map(|name| Some((name.into(), setting.variable(name)?.into()))),
        );
        let (network, stand_ins) = (&spec.sandbox.network, blueprint.stand_ins());
        env.extend(
            stand_ins
                .clone()
                .into_iter()
                .filter(|(name, _)| blueprint.keys.iter().any(|key| *name == *key.variable)),
        );
        Self {
            flags: flags.clone(),
            profile: blueprint.profile.as_ref().map(|profile| profile.name.clone()),
            home: setting.spelled_home.clone(),
            cwd: setting.cwd.clone(),
            workspace: setting.workspace.clone(),
            env: env.into_iter().collect(),
            secrets: rules_of_secrets(blueprint),
            launch: Launch {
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
                    .filter(|route| !route.is_plain)
                    .map(|route| route.host.clone())
                    .collect(),
                tools: spec.tools.keys().cloned().collect(),
                secret_files: secret_files(blueprint),
            },
        }
    }

    pub fn encode(&self) -> Result<Vec<u8>, Error> {
        rmp_serde::to_vec_named(self).map_err(io::Error::other).context("encode the session's origin")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        rmp_serde::from_slice(bytes)
            .map_err(io::Error::other)
            .context("read how the session was started, perhaps by another version of Airlock")
    }

    /// The policy's files as they are now, found as the launcher found them.
    pub fn layers(&self) -> Result<(Setting, Layers), Error> {
        let mut setting = Setting::new(
            self.home.clone(),
            self.cwd.clone(),
            self.env.iter().cloned().collect(),
            StateDir::locate()?,
        )?;
        // `/dev/stdin` and its like would now be this process's.
        let is_stream = |path: &AbsPath| {
            let is_own = |step: &AbsPath| step.starts_with("/proc") || step.starts_with("/dev/fd");
            resolve(path).is_ok_and(|to| {
                to.links.iter().any(|link| is_own(&link.at))
                    || is_own(&to.target)
                    || (to.found.exists() && !to.target.is_file())
            })
        };
        if let Some(given) = self.flags.policy.as_ref().map(|given| self.cwd.join(given)).filter(is_stream) {
            return Err(PolicyError::at(
                given,
                "the session's policy came from a stream, which cannot be read again; start it with a file",
            )
            .into());
        }
        let layers = Layers::read(&mut setting, &self.flags)?;
        if setting.workspace != self.workspace {
            let problem = format!(
                "the session's workspace would now be {}; start a new session for that",
                setting.workspace
            );
            return Err(PolicyError::at(&self.workspace, problem).into());
        }
        Ok((setting, layers))
    }

    /// What the daemon is to apply, and the changes that need a restart.
    pub fn reload(mut self) -> Result<(Reload, Vec<String>), Error> {
        let (setting, mut layers) = self.layers()?;
        let profiles = Profiles::read(&setting)?;
        trust::require(&mut layers, &setting, &profiles)?;
        let policy = layers.merged()?;
        let blueprint = Blueprint::new(
            &policy,
            &setting,
            &profiles,
            profiles.select(self.profile.as_deref(), None, &setting)?,
        )?;
        blueprint.check()?;
        // A secret that is new to the session comes from whoever reloads it.
        let (reloader, wanted) = (Setting::of_this_process()?, rules_of_secrets(&blueprint));
        let secrets = policy.secrets.iter().map(|(name, from)| {
            let is_new = self.secrets.get(name) != wanted.get(name);
            Ok((name.clone(), is_new.then(|| secret_spec(name, from, &reloader)).transpose()?))
        });
        let keys = blueprint.keys.iter().map(|key| {
            Ok((key.secret_name(), (!self.secrets.contains_key(&key.secret_name())).then(|| key.secret())))
        });
        let secrets = secrets.chain(keys).collect::<Result<_, PolicyError>>()?;
        let (mut network, tools) = (blueprint.rules()?, blueprint.tools()?);

        let launch = &self.launch;
        let changed =
            sections(&blueprint).into_iter().filter(|(key, now)| launch.sections.get(key) != Some(now));
        let mut waiting: Vec<String> = changed.map(|(key, _)| format!("the change to {key}")).collect();
        waiting.extend(
            network.local_ports.difference(&launch.local_ports).map(|port| format!("local port {port}")),
        );
        let unbound = network
            .published
            .iter()
            .filter(|(outside, inside)| launch.published.get(outside) != Some(inside));
        waiting.extend(unbound.map(|(_, inside)| format!("publishing port {inside}")));
        let uncertified =
            network.routes.extract_if(.., |route| !route.is_plain && !launch.routes.contains(&route.host));
        waiting.extend(uncertified.map(|route| format!("the route to {}", route.host)));
        let unlinked = tools.keys().filter(|tool| !launch.tools.contains(*tool));
        waiting.extend(
            unlinked.map(|tool| format!("the name {tool} on PATH (`airlock exec {tool}` works now)")),
        );
        let held = blueprint
            .withheld()
            .into_iter()
            .filter(|variable| launch.variables.contains(&OsString::from(variable)));
        waiting.extend(held.map(|variable| format!("withholding ${variable}, which the agent already has")));
        let files = secret_files(&blueprint);
        waiting.extend(
            files.difference(&launch.secret_files).map(|file| format!("hiding {file}, which holds a secret")),
        );
        self.secrets = wanted;
        self.launch.published.retain(|outside, inside| network.published.get(outside) == Some(inside));
        Ok((Reload { network, tools, secrets, origin: self.encode()? }, waiting))
    }
}

fn secret_files(blueprint: &Blueprint<'_>) -> BTreeSet<AbsPath> {
    blueprint.policy.secrets.values().filter_map(|secret| secret.value.file().cloned()).collect()
}

fn rules_of_secrets(blueprint: &Blueprint<'_>) -> BTreeMap<String, String> {
    let keys = blueprint.keys.iter().map(|key| (key.secret_name(), String::new()));
    blueprint
        .policy
        .secrets
        .iter()
        .map(|(name, rule)| (name.clone(), format!("{:?}", rule.value)))
        .chain(keys)
        .collect()
}

/// The keys that only a launch applies, each with its meaning: not the lines that it stands on.
fn sections(blueprint: &Blueprint<'_>) -> BTreeMap<String, String> {
    let policy = blueprint.policy;
    let written = policy.fs.iter().filter(|rule| rule.source.place != "built-in");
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
