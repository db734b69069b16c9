//! A policy as plain values: one file, one layer, or all of them merged.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use airlock_base::AbsPath;
use airlock_base::resolve::resolve;
use airlock_sandbox::{Access, Backend, PathRule, Resources, Source};

use super::error::unknown;
use super::resources::{Limits, resources};
use super::{DetachKey, EnvRule, Network, PolicyError, SecretRule};
use crate::setting::Setting;
use crate::spec::{ArgumentRules, TOOL_STATE};

/// A value, and where the policy gave it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sourced<T> {
    pub value: T,
    pub source: Source,
}

/// The built-in policy that the layers build on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Foundation {
    None,
    #[default]
    Default,
    Strict,
}

impl Foundation {
    pub const ALL: [Self; 3] = [Self::None, Self::Default, Self::Strict];

    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Default => "default",
            Self::Strict => "strict",
        }
    }
}

/// A single value is `None` where the policy leaves it to a weaker layer.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Policy {
    pub fs_base: Option<Sourced<Foundation>>,
    pub env_base: Option<Sourced<Foundation>>,
    pub fs: Vec<PathRule>,
    pub network: Network,
    pub env: Vec<Sourced<EnvRule>>,
    pub secrets: BTreeMap<String, Sourced<SecretRule>>,
    pub tools: BTreeMap<String, Tool>,
    pub ssh_agent: Option<Sourced<bool>>,
    pub skip_permissions: Option<Sourced<bool>>,
    pub trace: Option<Sourced<bool>>,
    pub shell: Option<Sourced<String>>,
    /// For each agent, the file that it gets as its settings.
    pub agent_settings: BTreeMap<String, Sourced<AbsPath>>,
    /// `None` inside is `auto`.
    pub backend: Option<Sourced<Option<Backend>>>,
    pub accept_gaps: Option<Sourced<bool>>,
    pub limits: Limits,
    /// Whether the terminal is recorded.
    pub audit: Option<Sourced<bool>>,
    pub detach_key: Option<Sourced<DetachKey>>,
    /// It holds a project's policy that has no approval, and that a session may therefore have written.
    pub is_unapproved: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tool {
    pub source: Source,
    pub description: String,
    pub command: Vec<OsString>,
    pub env: BTreeMap<String, OsString>,
    /// For each variable, the secret that it holds.
    pub secret_env: BTreeMap<String, Sourced<String>>,
    pub fs: Vec<PathRule>,
    pub network: Network,
    pub timeout: Duration,
    pub arguments: ArgumentRules,
}

impl Tool {
    pub fn has_state(&self) -> bool {
        self.command.iter().chain(self.env.values()).any(|text| text.to_string_lossy().contains(TOOL_STATE))
    }
}

/// A single value, or its default.
pub fn value_of<T: Clone + Default>(given: &Option<Sourced<T>>) -> T {
    given.as_ref().map(|given| given.value.clone()).unwrap_or_default()
}

impl Policy {
    /// Lists add up; single values and named entries of `stronger` replace this policy's.
    pub fn merge(&mut self, stronger: Self) {
        let Self {
            fs_base,
            env_base,
            fs,
            network,
            env,
            secrets,
            tools,
            ssh_agent,
            skip_permissions,
            trace,
            shell,
            agent_settings,
            backend,
            accept_gaps,
            limits,
            audit,
            detach_key,
            is_unapproved,
        } = stronger;
        self.is_unapproved |= is_unapproved;
        self.fs_base = fs_base.or(self.fs_base.take());
        self.env_base = env_base.or(self.env_base.take());
        self.fs.extend(fs);
        self.network.merge(network);
        self.env.extend(env);
        self.secrets.extend(secrets);
        self.tools.extend(tools);
        self.ssh_agent = ssh_agent.or(self.ssh_agent.take());
        self.skip_permissions = skip_permissions.or(self.skip_permissions.take());
        self.trace = trace.or(self.trace.take());
        self.shell = shell.or(self.shell.take());
        self.agent_settings.extend(agent_settings);
        self.backend = backend.or(self.backend.take());
        self.accept_gaps = accept_gaps.or(self.accept_gaps.take());
        self.limits.extend(limits);
        self.audit = audit.or(self.audit.take());
        self.detach_key = detach_key.or(self.detach_key.take());
    }

    pub fn resources(&self) -> Resources {
        resources(&self.limits)
    }

    /// What can only be judged once all layers are merged.
    pub fn check(&self) -> Result<(), PolicyError> {
        let declared: Vec<String> =
            self.secrets.iter().flat_map(|(name, from)| from.value.names(name)).collect();
        let of_tools = self
            .tools
            .values()
            .flat_map(|tool| tool.secret_env.values())
            .map(|secret| (secret.value.as_str(), &secret.source));
        let routes = self
            .tools
            .values()
            .map(|tool| &tool.network)
            .chain([&self.network])
            .flat_map(|network| network.routes.values());
        let mut used = of_tools.chain(routes.map(|route| (route.value.credential.secret(), &route.source)));
        match used.find(|(secret, _)| declared.iter().all(|name| name != secret)) {
            Some((secret, source)) => {
                Err(PolicyError::at(source, unknown("secret", secret, declared.iter().map(String::as_str))))
            }
            None => Ok(()),
        }
    }

    /// What is allowed, but undoes the point of a secret: no file is redacted.
    pub fn warnings(&self, setting: &Setting) -> Vec<String> {
        let holders = self.tools.iter().filter(|(_, tool)| !tool.secret_env.is_empty());
        let writes = holders.flat_map(|(name, tool)| {
            tool.fs.iter().filter(|rule| rule.access == Access::ReadWrite).map(move |rule| (name, rule))
        });
        let warn = |(name, rule): (&String, &PathRule)| {
            let real = resolve(&rule.path).map_or_else(|_| rule.path.clone(), |to| to.target);
            let is_workspace = real.is_within(&setting.workspace) || setting.workspace.is_within(&real);
            let (place, reader) =
                if is_workspace { ("the workspace at ", "can read") } else { ("", "may be able to read") };
            format!(
                "{}: the tool {name} holds a secret and can write {place}{}, where the agent {reader} what it leaves, unredacted",
                rule.source,
                setting.short(&real)
            )
        };
        writes.map(warn).collect()
    }
}
