//! Works out what a running session's policy is now, from how its launcher came by it.

pub mod launch;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;

use airlock_base::resolve::resolve;
use airlock_base::{AbsPath, Context, StateDir};
use serde::{Deserialize, Serialize};

use self::launch::Launch;
use crate::blueprint::{Blueprint, builtin, egress, secret_spec};
use crate::language::{Layers, PolicyError, PolicyFlags};
use crate::profile::Profiles;
use crate::setting::Setting;
use crate::spec::{Reload, SessionSpec};
use crate::{Error, trust};

/// What the daemon keeps for a session. It holds no secret's value and none of the agent's keys, but may hold the
/// launcher's `HTTPS_PROXY` with its password.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    flags: PolicyFlags,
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

impl Origin {
    pub fn new(flags: &PolicyFlags, blueprint: &Blueprint<'_>, spec: &SessionSpec) -> Self {
        let setting = blueprint.setting;
        let provider = blueprint.provider.iter().map(|provider| provider.variable.as_str());
        let further = builtin::MOVED_BY
            .iter()
            .chain(&builtin::OTHER_HOMES)
            .map(|(_, variable)| *variable)
            .chain(provider);
        let mut env = blueprint.tool_env();
        env.extend(further.filter_map(|name| Some((name.into(), blueprint.variable(name)?))));
        env.extend(
            egress::VARIABLES
                .as_flattened()
                .iter()
                .filter_map(|name| Some((name.into(), setting.variable(name)?.into()))),
        );
        env.extend(
            blueprint
                .stand_ins()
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
            launch: Launch::new(blueprint, spec),
        }
    }

    pub fn encode(&self) -> Result<Vec<u8>, Error> {
        Ok(rmp_serde::to_vec_named(self).map_err(io::Error::other).context("encode the session's origin")?)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        Ok(rmp_serde::from_slice(bytes)
            .map_err(io::Error::other)
            .context("read how the session was started, perhaps by another version of Airlock")?)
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
                to.links.iter().any(|link| is_own(&link.path))
                    || is_own(&to.target)
                    || (to.kind.exists() && !to.target.is_file())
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

        self.secrets = wanted;
        let waiting = self.launch.hold_back(&blueprint, &mut network, &tools);
        Ok((Reload { network, tools, secrets, origin: self.encode()? }, waiting))
    }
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
