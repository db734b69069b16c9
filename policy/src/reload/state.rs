//! What a later command needs in order to read a session's policy as the launcher did.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;

use airlock_base::resolve::resolve;
use airlock_base::{AbsPath, Context, IoError, StateDir};
use airlock_proxy::Rules;
use serde::{Deserialize, Serialize};

use super::paths::KnownPaths;
use super::snapshot::LaunchSnapshot;
use crate::builtin::home_paths::relocation_variables;
use crate::context::{LaunchContext, LauncherProcess};
use crate::language::{Layers, PolicyError, PolicyFlags, SSH_AUTH_SOCK, SecretSource};
use crate::profile::Profiles;
use crate::resolve::{EGRESS_VARIABLES, ResolvedPolicy, secret_spec};
use crate::spec::{PLACEHOLDER_PREFIX, Reload, SecretSpec, SessionSpec};
use crate::{Error, trust};

/// The inputs of a session's launch. The daemon keeps them as opaque bytes. They hold no secret's value and none of
/// the agent's API keys, but may hold the launcher's `HTTPS_PROXY` with its password.
#[derive(Serialize, Deserialize)]
pub struct ReloadState {
    /// The options of `run`.
    pub flags: PolicyFlags,
    /// The command, as the user gave it.
    pub command: Vec<OsString>,
    /// The name of the agent's profile.
    profile: Option<String>,
    home: AbsPath,
    state_dir: AbsPath,
    /// The folder in which the command started.
    pub cwd: AbsPath,
    workspace: AbsPath,
    /// The launcher's variables that affect how a policy is resolved.
    env: Vec<(OsString, OsString)>,
    /// The names of all the launcher's variables that have a value.
    variable_names: BTreeSet<OsString>,
    /// The result of [`secret_declarations`] at the launch or the last reload.
    secrets: BTreeMap<String, String>,
    /// Whether the agent was given placeholders for its login. Its routes must stay, whatever the policy says later.
    is_login_routed: bool,
    launch: LaunchSnapshot,
    paths: KnownPaths,
}

impl ReloadState {
    /// Captures the launch of `spec`, which was built from `flags`, `command` and `resolved`.
    pub fn new(
        flags: &PolicyFlags,
        command: Vec<OsString>,
        resolved: &ResolvedPolicy<'_>,
        spec: &SessionSpec,
    ) -> Self {
        let context = resolved.context;
        Self {
            flags: flags.clone(),
            command,
            profile: resolved.profile.as_ref().map(|profile| profile.name.clone()),
            home: context.unresolved_home.clone(),
            state_dir: context.state.path.clone(),
            cwd: context.cwd.clone(),
            workspace: context.workspace.clone(),
            env: variables_to_keep(resolved).into_iter().collect(),
            variable_names: context
                .env
                .iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(name, _)| name.clone())
                .collect(),
            secrets: with_names(secret_declarations(resolved), spec.secrets.keys()),
            is_login_routed: resolved.is_login_routed(),
            launch: LaunchSnapshot::new(resolved, spec),
            paths: KnownPaths::new(resolved.policy),
        }
    }

    /// Serializes the state for [`SessionSpec::reload_state`].
    pub fn encode(&self) -> Result<Vec<u8>, IoError> {
        rmp_serde::to_vec_named(self).map_err(io::Error::other).context("encode how the session was started")
    }

    /// The inverse of [`Self::encode`].
    pub fn decode(bytes: &[u8]) -> Result<Self, IoError> {
        rmp_serde::from_slice(bytes)
            .map_err(io::Error::other)
            .context("read how the session was started, perhaps by another version of Airlock")
    }

    /// Finds the policy files as the launcher did, and reads their current content.
    pub fn read_layers(&self) -> Result<(LaunchContext, Layers), Error> {
        let env = self.env.iter().cloned().collect();
        let mut context = LaunchContext::new(
            self.home.clone(),
            self.cwd.clone(),
            env,
            StateDir::at(self.state_dir.clone())?,
        )?;
        if let Some(path) = self.flags.policy.as_ref().map(|path| self.cwd.join(path))
            && is_stream(&path)
        {
            let message =
                "the session's policy came from a stream, which cannot be read again; start it with a file";
            return Err(PolicyError::at(path, message).into());
        }
        let layers = Layers::read_with_limit(&mut context, &self.flags, |top| *top == self.workspace)?;
        if context.workspace != self.workspace {
            let workspace = &context.workspace;
            let message =
                format!("the session's workspace would now be {workspace}; start a new session for that");
            return Err(PolicyError::at(&self.workspace, message).into());
        }
        Ok((context, layers))
    }

    /// Resolves the current policy. Returns what the daemon must apply, and a description of each change that needs
    /// a restart.
    pub fn reload(mut self) -> Result<(Reload, Vec<String>), Error> {
        let (context, mut layers) = self.read_layers()?;
        let profiles = Profiles::read(&context)?;
        trust::require(&mut layers, &context, &profiles)?;
        let policy = layers.merged()?;
        let profile = profiles.select(self.profile.as_deref(), None, &context)?;
        let mut resolved = ResolvedPolicy::new(&policy, &context, &profiles, profile)?;
        resolved.keep_agent_login(self.is_login_routed);
        resolved.check_workspace()?;
        let mut network = resolved.proxy_rules()?;
        let secrets = self.update_secrets(&resolved, &mut network)?;
        let tools = resolved.tool_specs()?;
        let mut deferred = self.launch.defer_changes(&resolved, &mut network, &tools);
        let paths = self.paths.new_grants(&policy, &self.workspace).unwrap_or_else(|| {
            deferred.push("the change to fs".to_owned());
            Vec::new()
        });
        Ok((Reload { network, paths, tools, secrets, reload_state: self.encode()? }, deferred))
    }

    /// The context for starting the session again from this process. The variables that affect the policy are the
    /// launcher's. The others, and so the agent's API keys, are this process's.
    pub fn restart_context(&self) -> Result<LaunchContext, Error> {
        let current = LaunchContext::current()?;
        let mut env = current.env;
        env.extend(self.env.iter().filter(|(_, value)| !is_placeholder(value)).cloned());
        Ok(LaunchContext::new(self.home.clone(), self.cwd.clone(), env, current.state)?)
    }

    /// Fails if the launcher, which would start the session again, lacks the variable of a secret.
    pub fn check_launcher_can_restart(&self, resolved: &ResolvedPolicy<'_>) -> Result<(), Error> {
        for (name, rule) in &resolved.policy.secrets {
            if let SecretSource::Env(variable) = &rule.value.from
                && !self.variable_names.contains(OsStr::new(variable))
            {
                let problem = format!(
                    "the secret {name} is read from ${variable}, which the session's `airlock run` does not have; \
                     quit the session, export it, and start again"
                );
                return Err(PolicyError::at(&rule.source, problem).into());
            }
        }
        resolved.check_workspace()
    }

    /// Fails if this process lacks something that the launcher had, such as an API key or a secret's variable.
    pub fn check_can_restart(&self, resolved: &ResolvedPolicy<'_>) -> Result<(), Error> {
        let keys = self
            .env
            .iter()
            .filter(|(_, value)| is_placeholder(value))
            .map(|(name, _)| name.to_string_lossy());
        if let Some(name) = keys.into_iter().find(|name| resolved.variable(name).is_none()) {
            return Err(PolicyError::at(
                name,
                "the session was started with this variable; export it here too",
            )
            .into());
        }
        resolved.session_spec(self.command.clone(), LauncherProcess::current()?).map(drop)
    }

    /// Returns every secret of `resolved`, with a specification for those that are new or declared differently.
    /// Stored credentials are read again, and a route in `network` loses a credential that is missing.
    fn update_secrets(
        &mut self,
        resolved: &ResolvedPolicy<'_>,
        network: &mut Rules,
    ) -> Result<BTreeMap<String, Option<SecretSpec>>, Error> {
        // The launcher's variables are gone, so a new secret is read from those of the reloading command.
        let current_context = LaunchContext::current()?;
        let declarations = secret_declarations(resolved);
        let mut secrets = BTreeMap::new();
        for (name, rule) in &resolved.policy.secrets {
            let is_changed = self.secrets.get(name) != declarations.get(name);
            let spec = if is_changed { Some(secret_spec(name, rule, &current_context)?) } else { None };
            secrets.insert(name.clone(), spec);
        }
        for key in &resolved.agent_keys {
            let is_new = !self.secrets.contains_key(&key.secret_name());
            secrets.insert(key.secret_name(), is_new.then(|| key.secret_spec()));
        }
        secrets.extend(
            resolved.stored_secrets(&current_context, network, |name| self.secrets.contains_key(name))?,
        );
        self.secrets = with_names(declarations, secrets.keys());
        Ok(secrets)
    }
}

fn is_placeholder(value: &OsStr) -> bool {
    value.as_encoded_bytes().starts_with(PLACEHOLDER_PREFIX.as_bytes())
}

/// The variables that a reload needs. The agent's API keys are kept only as placeholders.
fn variables_to_keep(resolved: &ResolvedPolicy<'_>) -> BTreeMap<OsString, OsString> {
    let mut env = resolved.base_tool_env();
    let mut names: Vec<&str> = relocation_variables().collect();
    names.extend(resolved.provider.as_ref().map(|provider| provider.variable.as_str()));
    for name in names {
        if let Some(value) = resolved.variable(name) {
            env.insert(name.into(), value);
        }
    }
    for name in EGRESS_VARIABLES.as_flattened().iter().chain(&[SSH_AUTH_SOCK]) {
        if let Some(value) = resolved.context.variable(name) {
            env.insert(name.into(), value.into());
        }
    }
    env.extend(resolved.agent_key_placeholders());
    env
}

/// The declaration of each secret as text, by name, for detecting changes. An API key has an empty declaration.
fn secret_declarations(resolved: &ResolvedPolicy<'_>) -> BTreeMap<String, String> {
    let declared =
        resolved.policy.secrets.iter().map(|(name, rule)| (name.clone(), format!("{:?}", rule.value)));
    let keys = resolved.agent_keys.iter().map(|key| (key.secret_name(), String::new()));
    declared.chain(keys).collect()
}

/// Adds an empty declaration for each of `names` that has none, as a stored credential does not.
fn with_names<'a>(
    mut declarations: BTreeMap<String, String>,
    names: impl Iterator<Item = &'a String>,
) -> BTreeMap<String, String> {
    for name in names {
        declarations.entry(name.clone()).or_default();
    }
    declarations
}

/// Whether `path` is a pipe or a device, or a name such as `/dev/stdin` that means another file in this process than
/// in the launcher.
fn is_stream(path: &AbsPath) -> bool {
    let Ok(resolved) = resolve(path) else { return false };
    let is_per_process = |path: &AbsPath| path.starts_with("/proc") || path.starts_with("/dev/fd");
    resolved.links.iter().any(|link| is_per_process(&link.path))
        || is_per_process(&resolved.target)
        || (resolved.kind.exists() && !resolved.target.is_file())
}
