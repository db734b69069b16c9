//! A whole policy: one file, one layer, or all layers merged.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use airlock_base::AbsPath;
use airlock_base::resolve::resolve;
use airlock_sandbox::{Access, Backend, Layer, PathRule, Resources, Source};

use super::detach_key::DetachKey;
use super::env_rule::EnvRule;
use super::history::History;
use super::network::Network;
use super::resources::{Limits, to_resources};
use super::secret::SecretRule;
use super::sourced::{Sourced, override_with};
use super::tool::Tool;
use super::undo::Undo;
use crate::context::LaunchContext;
use crate::language::syntax::error::{PolicyError, UnknownName};
use crate::spec::NotifyCommand;

/// The variable that holds the path of ssh-agent's socket.
pub const SSH_AUTH_SOCK: &str = "SSH_AUTH_SOCK";

/// The built-in policy at the end of every chain of bases.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum BuiltInBase {
    /// Only the rules that every sandbox has.
    None,
    /// The workspace and the package caches are writable, and credentials are hidden.
    #[default]
    Default,
    /// The home folder is hidden too, except for toolchains, and the caches are private.
    Strict,
}

impl BuiltInBase {
    pub(crate) const ALL: [Self; 3] = [Self::None, Self::Default, Self::Strict];

    /// The name that a policy uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Default => "default",
            Self::Strict => "strict",
        }
    }
}

/// The values of a policy's keys. A field is `None` if the policy leaves the key to a weaker layer.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Policy {
    /// The built-in base for path rules.
    pub fs_base: Option<Sourced<BuiltInBase>>,
    /// The built-in base for variables.
    pub env_base: Option<Sourced<BuiltInBase>>,
    /// The path rules.
    pub fs: Vec<PathRule>,
    /// The agent's network rules.
    pub network: Network,
    /// The variables that the agent gets.
    pub env: Vec<Sourced<EnvRule>>,
    /// The secrets, by name.
    pub secrets: BTreeMap<String, Sourced<SecretRule>>,
    /// The tools, by name.
    pub tools: BTreeMap<String, Tool>,
    /// `ssh_agent`. [`Self::ssh_agent_setting`] also takes `env` into account.
    pub ssh_agent: Option<Sourced<bool>>,
    /// Whether the daemon signs the session's commits and tags. If it is not set, git's configuration decides.
    pub signing: Option<Sourced<bool>>,
    /// Whether the session's processes may trace each other.
    pub debugging: Option<Sourced<bool>>,
    /// Whether the session gets a container engine.
    pub containers: Option<Sourced<bool>>,
    /// Whether the session can use the machine's GPUs.
    pub gpu: Option<Sourced<bool>>,
    /// Whether the agent gets its flag for skipping permission prompts.
    pub skip_permissions: Option<Sourced<bool>>,
    /// Whether each step of the launch is logged.
    pub trace: Option<Sourced<bool>>,
    /// The program that `run` starts when it is given no command.
    pub shell: Option<Sourced<String>>,
    /// The file that replaces an agent's settings, by the agent's name in lower case.
    pub agent_settings: BTreeMap<String, Sourced<AbsPath>>,
    /// `sandbox`. An inner `None` is `auto`.
    pub backend: Option<Sourced<Option<Backend>>>,
    /// Whether a session starts although the backend cannot enforce every rule.
    pub accept_gaps: Option<Sourced<bool>>,
    /// `resources`.
    pub limits: Limits,
    /// `undo`.
    pub undo: Undo,
    /// `history`.
    pub history: History,
    /// The command that notifies the user.
    pub notify: Option<Sourced<NotifyCommand>>,
    /// Whether the terminal is recorded.
    pub audit: Option<Sourced<bool>>,
    /// The keys that detach the terminal.
    pub detach_key: Option<Sourced<DetachKey>>,
    /// Whether this policy includes a project's policy that has no approval. A session may have written such a policy.
    pub is_unapproved: bool,
    /// The project's policy file, if the user has approved it.
    pub approved_file: Option<AbsPath>,
}

impl Policy {
    /// Lists are concatenated. The single values and named entries of `stronger` replace this policy's.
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
            signing,
            debugging,
            containers,
            gpu,
            skip_permissions,
            trace,
            shell,
            agent_settings,
            backend,
            accept_gaps,
            limits,
            undo,
            history,
            notify,
            audit,
            detach_key,
            is_unapproved,
            approved_file,
        } = stronger;
        override_with(&mut self.fs_base, fs_base);
        override_with(&mut self.env_base, env_base);
        self.fs.extend(fs);
        self.network.merge(network);
        self.env.extend(env);
        self.secrets.extend(secrets);
        self.tools.extend(tools);
        override_with(&mut self.ssh_agent, ssh_agent);
        override_with(&mut self.signing, signing);
        override_with(&mut self.debugging, debugging);
        override_with(&mut self.containers, containers);
        override_with(&mut self.gpu, gpu);
        override_with(&mut self.skip_permissions, skip_permissions);
        override_with(&mut self.trace, trace);
        override_with(&mut self.shell, shell);
        self.agent_settings.extend(agent_settings);
        override_with(&mut self.backend, backend);
        override_with(&mut self.accept_gaps, accept_gaps);
        self.limits.extend(limits);
        self.undo.merge(undo);
        self.history.merge(history);
        override_with(&mut self.notify, notify);
        override_with(&mut self.audit, audit);
        override_with(&mut self.detach_key, detach_key);
        self.is_unapproved |= is_unapproved;
        self.approved_file = approved_file.or(self.approved_file.take());
    }

    /// Whether the session's processes may trace each other.
    pub fn allows_debugging(&self) -> bool {
        self.debugging.as_ref().is_none_or(|debugging| debugging.value)
    }

    /// Whether the session can use the user's ssh-agent. Naming `SSH_AUTH_SOCK` in a file's `env` counts as
    /// `ssh_agent: true`, unless that file or a stronger one sets `ssh_agent`.
    pub fn ssh_agent_setting(&self) -> Option<Sourced<bool>> {
        let named = self.env.iter().filter(|rule| {
            rule.source.layer != Layer::Flag
                && matches!(&rule.value, EnvRule::Pass(name) if name == SSH_AUTH_SOCK)
        });
        let implied = named.map(|rule| Sourced { value: true, source: rule.source.clone() });
        // Of several equally strong settings, the last is returned.
        implied
            .chain(self.ssh_agent.clone())
            .max_by_key(|setting| (setting.source.layer, Reverse(setting.source.depth)))
    }

    /// The limits, in the sandbox's form.
    pub fn resources(&self) -> Resources {
        to_resources(&self.limits)
    }

    /// The network sections of the tools, and then the agent's.
    pub(crate) fn all_networks(&self) -> impl Iterator<Item = &Network> {
        self.tools.values().map(|tool| &tool.network).chain([&self.network])
    }

    /// The paths of the rules with this access.
    pub(crate) fn paths_with(&self, access: Access) -> impl Iterator<Item = &AbsPath> {
        // A grant with wildcards counts for its whole folder, and a restriction with wildcards for none.
        let counts =
            move |rule: &&PathRule| rule.access == access && (rule.pattern.is_none() || access.grants());
        self.fs.iter().filter(counts).map(|rule| &rule.path)
    }

    /// Checks that each secret that a tool or a route uses is declared. Call it on the merged layers, because one
    /// layer may use a secret that another declares.
    pub fn validate(&self) -> Result<(), PolicyError> {
        for secret in self.tools.values().flat_map(|tool| tool.secret_env.values()) {
            self.check_declared(&secret.value, &secret.source)?;
        }
        for route in self.all_networks().flat_map(|network| network.routes.values()) {
            self.check_declared(route.value.credential.secret(), &route.source)?;
        }
        Ok(())
    }

    /// Checks that `secret`, which is used at `source`, is declared.
    pub(crate) fn check_declared(&self, secret: &str, source: &Source) -> Result<(), PolicyError> {
        let declared: Vec<String> =
            self.secrets.iter().flat_map(|(name, rule)| rule.value.value_names(name)).collect();
        if declared.iter().any(|name| name == secret) {
            return Ok(());
        }
        Err(PolicyError::at(source, UnknownName::new("secret", secret, declared.iter().map(String::as_str))))
    }

    /// A warning for each path that a tool with a secret can write. Files are not redacted, so the secret could
    /// reach the agent through such a path.
    pub fn warnings(&self, context: &LaunchContext) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, tool) in self.tools.iter().filter(|(_, tool)| !tool.secret_env.is_empty()) {
            for rule in tool.fs.iter().filter(|rule| rule.access == Access::ReadWrite) {
                let target =
                    resolve(&rule.path).map_or_else(|_| rule.path.clone(), |resolved| resolved.target);
                let path = context.abbreviate(&target);
                let exposure = if target.is_within(&context.workspace) || context.workspace.is_within(&target)
                {
                    format!("the workspace at {path}, where the agent can read")
                } else {
                    format!("{path}, where the agent may be able to read")
                };
                warnings.push(format!(
                    "{}: the tool {name} holds a secret and can write {exposure} what it leaves, unredacted",
                    rule.source
                ));
            }
        }
        warnings
    }
}
