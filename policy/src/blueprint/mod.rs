//! From a merged policy to what the daemon is asked to run: the built-in base and the agent's profile
//! are added here. `run` and `explain` start from the same [`Blueprint`].

pub mod agent_keys;
pub mod builtin;
pub mod caches;
pub mod egress;
pub mod environment;
pub mod files;
pub mod git;
pub mod git_env;
pub mod spec;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use airlock_proxy::{HostPattern, Mode};
use airlock_sandbox::Backend;
use serde::Serialize;

use self::agent_keys::AgentKey;
use self::git::Repository;
pub use self::spec::secret_spec;
use crate::Error;
use crate::host_executed::Survey;
use crate::language::{EnvRule, Network, Policy, Sourced, value_of};
use crate::profile::{Layout, Profile, Profiles, Provider};
use crate::setting::Setting;

/// How a host came into the policy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// A policy or a flag names it.
    Declared,
    /// It is one of the agent's own.
    Automatic,
    /// It is the provider's, from a variable.
    Derived,
    /// It is one of the agent's own, and `agent_domains: none` leaves it out.
    Suppressed,
}

pub struct Blueprint<'a> {
    pub policy: &'a Policy,
    pub setting: &'a Setting,
    profiles: &'a Profiles,
    pub profile: Option<Profile>,
    pub provider: Option<Provider>,
    pub keys: Vec<AgentKey>,
    pub repository: Option<Repository>,
    /// The variables from the `.env` file that the agent would read by itself.
    file_env: BTreeMap<OsString, OsString>,
}

impl<'a> Blueprint<'a> {
    pub fn new(
        policy: &'a Policy,
        setting: &'a Setting,
        profiles: &'a Profiles,
        profile: Option<Profile>,
    ) -> Result<Self, Error> {
        for (agent, file) in &policy.agent_settings {
            profiles.check_takes_settings(agent, &file.source, setting)?;
        }
        let mut blueprint = Self::for_files(policy, setting, profiles);
        if let Some(profile) = &profile {
            blueprint.file_env = Layout::new(profile, &blueprint).env_from_files()?;
        }
        blueprint.provider = Provider::find(profile.as_ref(), |name| blueprint.variable(name))?;
        blueprint.profile = profile;
        blueprint.keys = blueprint.find_agent_keys()?;
        Ok(blueprint)
    }

    /// For no agent and no provider.
    pub fn for_files(policy: &'a Policy, setting: &'a Setting, profiles: &'a Profiles) -> Self {
        let repository = Repository::find(&setting.workspace, &setting.home);
        Self {
            policy,
            setting,
            profiles,
            profile: None,
            provider: None,
            keys: Vec::new(),
            repository,
            file_env: BTreeMap::new(),
        }
    }

    pub fn is_unsandboxed(&self) -> bool {
        value_of(&self.policy.backend) == Some(Backend::None)
    }

    /// For the workspace's files that the host runs.
    pub fn survey(&self) -> Survey {
        Survey::new(self.setting, self.repository.as_ref().and_then(|repository| repository.common.as_ref()))
    }

    /// A variable as `--env` sets it, or else as the launcher or the agent's `.env` file has it, unless it is a secret.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let set = self.policy.env.iter().rev().find_map(|rule| match &rule.value {
            EnvRule::Set(variable, value) if variable == name => Some(value.as_os_str()),
            _ => None,
        });
        let from_file = || self.file_env.get(OsStr::new(name)).map(OsString::as_os_str);
        let launchers =
            || self.setting.variable(name).or_else(from_file).filter(|_| !self.withheld().contains(&name));
        set.or_else(launchers).filter(|value| !value.is_empty()).map(Into::into)
    }

    /// The variables that secrets are read from.
    pub fn withheld(&self) -> Vec<&str> {
        self.policy.secrets.values().filter_map(|secret| secret.value.variable()).collect()
    }

    /// Every host of the agent's sandbox, the strongest rule first.
    pub fn domains(&self) -> Vec<(Origin, Sourced<HostPattern>)> {
        let declared =
            self.policy.network.domains.iter().rev().map(|domain| (Origin::Declared, domain.clone()));
        let derived =
            self.provider.iter().filter_map(Provider::domain).map(|domain| (Origin::Derived, domain));
        let origin = if value_of(&self.policy.network.without_agent_domains) {
            Origin::Suppressed
        } else {
            Origin::Automatic
        };
        let own = self
            .profile
            .iter()
            .flat_map(|profile| &profile.domains)
            .rev()
            .map(|domain| (origin, domain.clone()));
        declared.chain(derived).chain(own).collect()
    }

    /// The policy's network, with what the agent and its provider add.
    pub fn network(&self) -> Network {
        let mut network = self.policy.network.clone();
        let allowed = self.domains().into_iter().filter(|(origin, _)| *origin != Origin::Suppressed);
        network.domains = allowed.map(|(_, domain)| domain).collect();
        // Nothing holds a program to the proxy, which is there for the log.
        let unsandboxed = self.policy.backend.as_ref().filter(|_| self.is_unsandboxed());
        network.mode = network
            .mode
            .or(unsandboxed.map(|chosen| Sourced { value: Mode::Observe, source: chosen.source.clone() }));
        network.local_ports.extend(self.provider.iter().filter_map(Provider::local_port));
        if !value_of(&network.without_agent_domains) {
            network.local_ports.extend(self.profile.iter().flat_map(|profile| profile.local_ports.clone()));
        }
        if self.setting.confinement.is_some() {
            network.local_ports.clear();
        }
        network
    }

    /// The rules for the agent's variables. Of two that set one variable the later wins.
    pub fn env_rules(&self, argv: &[OsString]) -> Vec<Sourced<EnvRule>> {
        let mut rules = environment::built_in(value_of(&self.policy.env_base));
        rules.extend(self.profile.iter().flat_map(|profile| profile.env_rules(self.setting, argv)));
        if let Some(Sourced { value: true, source }) = &self.policy.ssh_agent {
            rules.push(Sourced { value: EnvRule::Pass(files::SSH_AGENT.to_owned()), source: source.clone() });
        }
        rules.extend_from_slice(&self.policy.env);
        rules.extend(self.provider.iter().flat_map(|provider| provider.env_rules(self.profile.as_ref())));
        rules
    }

    /// The agent's variables, before the daemon adds the proxy's and the session's own.
    pub fn env(&self, argv: &[OsString]) -> BTreeMap<OsString, OsString> {
        let mut withheld = self.withheld();
        self.proxy_logins().for_each(|name| withheld.push(name));
        let mut launchers = self.file_env.clone();
        launchers.extend(self.setting.env.clone());
        let mut env = environment::select(&launchers, &self.env_rules(argv), &withheld);
        env.extend(self.stand_ins());
        git_env::add(self, &mut env);
        env
    }

    /// The launcher's variables that every tool gets.
    pub fn tool_env(&self) -> BTreeMap<OsString, OsString> {
        environment::for_tools(&self.setting.env, &self.withheld())
    }

    /// The command as it is started: with the agent's own program, and its flag for skipping permissions.
    pub fn argv(&self, argv: Vec<OsString>) -> Vec<OsString> {
        match &self.profile {
            Some(profile) => profile.argv(
                argv,
                value_of(&self.policy.skip_permissions),
                !self.is_unsandboxed(),
                self.setting,
            ),
            None => argv,
        }
    }
}
