//! A policy together with everything else that decides what a session gets.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use airlock_base::paths::real_path;
use airlock_base::resolve::resolve;
use airlock_base::{AbsPath, Context, IoError};
use airlock_sandbox::{Access, Backend};

use super::agent_key::{AgentKey, find_agent_keys};
use super::env_file;
use crate::Error;
use crate::context::LaunchContext;
use crate::git::{self, Repository};
use crate::held_scan::HeldScan;
use crate::language::{AgentLogin, BuiltInBase, EnvRule, Policy, PolicyError, Sourced, value_or_default};
use crate::profile::{Profile, Profiles, Provider};

/// A merged policy with the agent's profile, provider and API keys, and the workspace's repository.
pub struct ResolvedPolicy<'a> {
    /// The merged layers.
    pub policy: &'a Policy,
    /// The launcher's directories and variables.
    pub context: &'a LaunchContext,
    /// The profile of the agent that the session runs, if any.
    pub profile: Option<Profile>,
    pub(super) profiles: &'a Profiles,
    pub(crate) provider: Option<Provider>,
    pub(crate) agent_keys: Vec<AgentKey>,
    /// Who holds the agent's login, if that is decided.
    pub(crate) agent_login: Option<Sourced<AgentLogin>>,
    pub(super) repository: Option<Repository>,
    /// The variables from the `.env` file that the agent would read by itself.
    pub(super) file_env: BTreeMap<OsString, OsString>,
}

impl<'a> ResolvedPolicy<'a> {
    /// Resolves `policy` for a session that uses `profile`.
    pub fn new(
        policy: &'a Policy,
        context: &'a LaunchContext,
        profiles: &'a Profiles,
        profile: Option<Profile>,
    ) -> Result<Self, Error> {
        for (agent, file) in &policy.agent_settings {
            profiles.check_has_settings(agent, &file.source, context)?;
        }
        let mut resolved = Self::without_agent(policy, context, profiles);
        resolved.check_url_routes()?;
        if let Some(profile) = &profile {
            resolved.file_env = resolved.read_env_file(profile)?;
        }
        resolved.provider = Provider::find(profile.as_ref(), |name| resolved.variable(name))?;
        if let Some(profile) = &profile {
            let provider = resolved.provider.as_ref();
            resolved.agent_keys =
                find_agent_keys(profile, provider, &policy.network, |name| resolved.variable(name))?;
        }
        resolved.profile = profile;
        resolved.agent_login = resolved.find_agent_login()?;
        Ok(resolved)
    }

    /// Resolves `policy` with no profile and no provider.
    pub(crate) fn without_agent(
        policy: &'a Policy,
        context: &'a LaunchContext,
        profiles: &'a Profiles,
    ) -> Self {
        Self {
            policy,
            context,
            profiles,
            profile: None,
            provider: None,
            agent_keys: Vec::new(),
            agent_login: None,
            repository: Repository::find(&context.workspace, &context.home),
            file_env: BTreeMap::new(),
        }
    }

    /// The built-in base for path rules.
    pub fn base(&self) -> BuiltInBase {
        value_or_default(&self.policy.fs_base)
    }

    /// Whether the policy has `sandbox: none`.
    pub fn is_unsandboxed(&self) -> bool {
        value_or_default(&self.policy.backend) == Some(Backend::None)
    }

    /// A variable's value: from `--env`, or else from the launcher, or else from the agent's `.env` file. An empty
    /// value counts as unset, and so does a variable that a secret is read from, unless `--env` sets it.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let from_flag = self.policy.env.iter().rev().find_map(|rule| match &rule.value {
            EnvRule::Set(variable, value) if variable == name => Some(value.as_os_str()),
            _ => None,
        });
        let value = match from_flag {
            Some(value) => value,
            None if self.secret_variables().contains(&name) => return None,
            None => self.context.variable(name).or_else(|| self.file_variable(name))?,
        };
        (!value.is_empty()).then(|| value.into())
    }

    /// A variable's value in the agent's `.env` file.
    pub(super) fn file_variable(&self, name: &str) -> Option<&OsStr> {
        self.file_env.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// The variables that secrets are read from. No sandbox gets them.
    pub(crate) fn secret_variables(&self) -> Vec<&str> {
        self.policy.secrets.values().filter_map(|secret| secret.value.variable()).collect()
    }

    pub(super) fn git_dir(&self) -> Option<&AbsPath> {
        self.repository.as_ref()?.common_dir.as_ref()
    }

    /// The search for the files that held settings refer to. With `base: none`, only policies are held.
    pub(crate) fn held_scan(&self) -> Option<HeldScan> {
        (self.base() != BuiltInBase::None).then(|| git::held_scan(self.context, self.repository.as_ref()))
    }

    /// The folders that sessions in this workspace can write, or could without the project's policy. Whatever is in
    /// them may have been put there by a session. Symlinks in the returned paths are resolved.
    pub(super) fn session_writable_folders(&self) -> Result<Vec<AbsPath>, IoError> {
        let mut folders: Vec<AbsPath> = self.policy.paths_with(Access::ReadWrite).cloned().collect();
        folders.extend(self.git_dir().cloned());
        folders.push(self.context.workspace.clone());
        folders.iter().map(real_path).collect()
    }

    /// Resolves the symlinks in a path of the agent's state. The agent gets a copy of the target, so a symlink that
    /// a session could have created is an error.
    pub(super) fn resolve_state_path(&self, path: &AbsPath) -> Result<AbsPath, Error> {
        let resolved = resolve(path).context(format_args!("look up {path}"))?;
        if resolved.links.is_empty() {
            return Ok(resolved.target);
        }
        let mut writable = self.session_writable_folders()?;
        // Making the whole home folder or the state folder itself writable is the user's deliberate choice.
        writable.retain(|folder| *folder != self.context.home && Some(folder) != path.parent().as_ref());
        for link in &resolved.links {
            if writable.iter().any(|folder| link.path.is_beneath(folder)) {
                let message = "the agent's state leads through this symlink, which a sandbox can replace; \
                               put the file or folder itself there";
                return Err(PolicyError::at(&link.path, message).into());
            }
        }
        Ok(resolved.target)
    }

    /// Reads the first of the profile's `env_files` that exists.
    fn read_env_file(&self, profile: &Profile) -> Result<BTreeMap<OsString, OsString>, Error> {
        let Some(path) = env_file::find(profile, self.context) else { return Ok(BTreeMap::new()) };
        let target = self.resolve_state_path(&path)?;
        let variables = env_file::read(&target, profile).map_err(|error| PolicyError::at(&path, error))?;
        if let Some(name) =
            profile.provider.read_from.iter().find(|name| variables.contains_key(OsStr::new(name)))
            && self.session_writable_folders()?.iter().any(|folder| target.is_within(folder))
        {
            let message = format!(
                "a sandbox can write this file, so it cannot choose the provider; set {name} in your shell"
            );
            return Err(PolicyError::at(&path, message).into());
        }
        Ok(variables)
    }
}
