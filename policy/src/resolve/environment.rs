//! The environment variables of the agent and of each tool.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::agent_key::placeholder;
use super::egress::proxy_variables_with_password;
use super::git_env::{add_git_variables, add_signing_variables};
use super::pnpm_env;
use super::resolved_policy::ResolvedPolicy;
use crate::builtin::environment::{apply_rules, base_rules, for_tools};
use crate::language::{EnvRule, SSH_AUTH_SOCK, Sourced, Tool, value_or_default};

impl ResolvedPolicy<'_> {
    /// The rules for the agent's variables. If two rules set the same variable, the later one wins.
    pub(crate) fn env_rules(&self, argv: &[OsString]) -> Vec<Sourced<EnvRule>> {
        let mut rules = base_rules(value_or_default(&self.policy.env_base));
        if let Some(profile) = &self.profile {
            rules.extend(profile.env_rules(self.context, argv));
        }
        if let Some(Sourced { value: true, source }) = &self.policy.ssh_agent {
            rules.push(Sourced { value: EnvRule::Pass(SSH_AUTH_SOCK.to_owned()), source: source.clone() });
        }
        rules.extend_from_slice(&self.policy.env);
        if let Some(provider) = &self.provider {
            rules.extend(provider.env_rules(self.profile.as_ref()));
        }
        rules
    }

    /// The agent's environment, before the daemon adds the variables of the proxy and of the session.
    pub(crate) fn agent_env(&self, argv: &[OsString]) -> BTreeMap<OsString, OsString> {
        let mut withheld = self.secret_variables();
        withheld.extend(proxy_variables_with_password(self.context));
        let mut launcher_env = self.file_env.clone();
        launcher_env.extend(self.context.env.clone());
        let mut env = apply_rules(&launcher_env, &self.env_rules(argv), &withheld);
        env.extend(self.placeholders());
        env.extend(self.browser_env());
        add_git_variables(self, &mut env);
        add_signing_variables(self, &mut env);
        self.add_container_variables(&mut env);
        if self.has_layer() {
            for (variable, folder) in pnpm_env::store_variables(self.context) {
                env.entry(variable.into()).or_insert_with(|| folder.as_os_str().to_owned());
            }
        }
        env
    }

    /// The agent's variables that hold placeholders: for its API keys, and for the policy's routes.
    pub(crate) fn placeholders(&self) -> BTreeMap<OsString, OsString> {
        let mut placeholders = self.agent_key_placeholders();
        placeholders.extend(self.policy.network.placeholder_variables().map(placeholder_entry));
        placeholders
    }

    pub(crate) fn agent_key_placeholders(&self) -> BTreeMap<OsString, OsString> {
        self.agent_keys.iter().map(|key| placeholder_entry(&key.variable)).collect()
    }

    /// The launcher's variables that every tool gets.
    pub(crate) fn base_tool_env(&self) -> BTreeMap<OsString, OsString> {
        for_tools(&self.context.env, &self.secret_variables())
    }

    /// A tool's environment, before the daemon adds its secrets.
    pub(super) fn tool_env(&self, tool: &Tool) -> BTreeMap<OsString, OsString> {
        let mut env = self.base_tool_env();
        add_git_variables(self, &mut env);
        env.extend(tool.env.iter().map(|(name, value)| (name.into(), value.clone())));
        env.extend(tool.network.placeholder_variables().map(placeholder_entry));
        env
    }
}

fn placeholder_entry(variable: &str) -> (OsString, OsString) {
    (variable.into(), placeholder(variable).into())
}
