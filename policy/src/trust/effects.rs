//! What a project's policy grants and what it restricts, compared with the user's own policy.

use std::collections::{BTreeMap, BTreeSet};

use airlock_base::paths::real_path;
use airlock_base::{AbsPath, Context, IoError, is_dotenv_name};
use airlock_proxy::Mode;
use airlock_sandbox::{Access, Backend, PathRule};

use super::network_grants::network_grants;
use crate::builtin::tool_folders::tool_folders;
use crate::context::LaunchContext;
use crate::language::{
    AgentLogin, Amount, BuiltInBase, History, Limit, Network, Policy, SecretRule, SecretSource, Sourced,
    Tool, Undo, value_or_default,
};
use crate::profile::Profiles;
use crate::resolve::ResolvedPolicy;
use crate::spec::ArgumentPattern;

/// A boolean key with one strict value and one permissive value.
struct Switch {
    strict_value: bool,
    /// The restriction that is recorded for the strict value.
    restriction: &'static str,
    /// The grant that is shown if the permissive value overrides the user's.
    grant: &'static str,
}

const AGENT_HOLDS_KEY: Switch =
    Switch { strict_value: false, restriction: "agent_key: route", grant: "read the agent's real API key" };
const WITHOUT_AGENT_DOMAINS: Switch =
    Switch { strict_value: true, restriction: "agent_domains: none", grant: "reach the agent's own domains" };
const SSH_AGENT: Switch =
    Switch { strict_value: false, restriction: "ssh_agent: false", grant: "use your ssh-agent" };
const SIGNING: Switch = Switch {
    strict_value: false,
    restriction: "signing: false",
    grant: "sign commits and tags with your key",
};
const CONTAINERS: Switch = Switch {
    strict_value: false,
    restriction: "containers: false",
    grant: "run containers, which exposes more of the kernel than the default sandbox does",
};
const GPU: Switch = Switch {
    strict_value: false,
    restriction: "gpu: false",
    grant: "use your GPUs, which exposes their drivers in the kernel",
};
/// Stands for the ssh-agent's socket among the granted paths. Its real path changes at each login.
const SSH_AGENT_SOCKET: &str = "/$SSH_AUTH_SOCK";
const SKIP_PERMISSIONS: Switch = Switch {
    strict_value: false,
    restriction: "dangerously_skip_permissions: false",
    grant: "run the agent without its approval prompts",
};
const AUDIT: Switch = Switch { strict_value: true, restriction: "audit: true", grant: "undo your own audit" };

#[derive(Default)]
pub struct PolicyEffects {
    /// Lines for the prompt, each of which continues "would let a session". They include every `ro:` rule.
    pub grants: Vec<String>,
    /// These are stored in an approval and compared as text, so their wording must not change.
    pub restrictions: BTreeSet<String>,
    /// The granted paths outside the workspace, with symlinks resolved.
    pub outside_paths: BTreeSet<AbsPath>,
    /// The path of each `ro:` rule, by the index of its line in `grants`.
    read_only_grants: BTreeMap<usize, AbsPath>,
}

impl PolicyEffects {
    pub fn new(policy: &Policy, user: &Policy, context: &LaunchContext) -> Result<Self, IoError> {
        // There is no `..` in this pattern, so a new key does not compile until it is handled.
        let Policy {
            fs_base,
            env_base,
            fs,
            network,
            env,
            secrets,
            tools,
            ssh_agent: _,
            signing,
            debugging,
            containers,
            gpu,
            skip_permissions,
            trace: _,
            shell,
            agent_settings,
            backend,
            limits,
            undo,
            history,
            audit,
            is_unapproved: _,
            approved_file: _,
            // A project cannot set these three.
            notify: _,
            accept_gaps: _,
            detach_key: _,
        } = policy;
        let mut effects = Self::default();
        if let Some(base) = fs_base {
            effects.add_fs_base(base.value, value_or_default(&user.fs_base));
        }
        if let Some(base) = env_base {
            effects.add_env_base(base.value, value_or_default(&user.env_base));
        }
        for rule in fs {
            let granted = policy.paths_with(Access::ReadWrite).chain(user.paths_with(Access::ReadWrite));
            // The workspace is writable by default. `ro:` for a hidden `.env` file only shows it.
            let is_in_writable_folder =
                granted.chain([&context.workspace]).any(|folder| rule.path.is_within(folder))
                    && !is_dotenv(&rule.path);
            effects.add_path_rule(rule, is_in_writable_folder, context)?;
        }
        effects.add_agent_network(network, &user.network, context)?;
        effects.add_ssh_agent(policy, user);
        effects.add_switch(&SIGNING, signing, &user.signing);
        match debugging.as_ref().map(|debugging| debugging.value) {
            Some(false) => effects.restrict("debugging: false"),
            Some(true) if !user.allows_debugging() => effects.grant("trace its own processes"),
            _ => {}
        }
        effects.add_switch(&CONTAINERS, containers, &user.containers);
        effects.add_switch(&GPU, gpu, &user.gpu);
        effects.add_switch(&SKIP_PERMISSIONS, skip_permissions, &user.skip_permissions);
        for rule in env {
            match rule.value.name() {
                "*" => effects.grant("read every variable of yours"),
                name => effects.grant(format!("read your variable {name}")),
            }
        }
        for (name, rule) in secrets {
            effects.add_secret(name, &rule.value, context)?;
        }
        for (name, tool) in tools {
            effects.add_tool(name, tool, context)?;
        }
        if let Some(shell) = shell {
            effects.grant(format!("start {:?} when given no command", shell.value));
        }
        for (agent, file) in agent_settings {
            let path = effects.record_granted_path(&file.value, context)?;
            effects.grant(format!("give {agent} the settings in {path}"));
        }
        if let Some(backend) = backend {
            effects.add_backend(backend.value, value_or_default(&user.backend));
        }
        for (limit, amount) in limits {
            effects.add_limit(*limit, amount.value, user.limits.get(limit).map(|amount| amount.value));
        }
        effects.add_undo(undo, &user.undo);
        effects.add_history(history, &user.history);
        effects.add_switch(&AUDIT, audit, &user.audit);
        Ok(effects)
    }

    /// The grants, without the `ro:` rules for paths that are already visible under `other_layers`. Such a rule
    /// only narrows what a session may do.
    pub fn grants_beyond(
        &self,
        other_layers: &Policy,
        context: &LaunchContext,
        profiles: &Profiles,
    ) -> Result<Vec<String>, IoError> {
        if self.read_only_grants.is_empty() {
            return Ok(self.grants.clone());
        }
        let asked: Vec<AbsPath> = self.read_only_grants.values().cloned().collect();
        let tool_folders = tool_folders(context)?;
        // If the other layers have no valid plan, nothing counts as visible.
        let Ok(plan) = ResolvedPolicy::without_agent(other_layers, context, profiles).plan(None, &asked)
        else {
            return Ok(self.grants.clone());
        };
        let mut grants = Vec::new();
        for (index, grant) in self.grants.iter().enumerate() {
            if let Some(path) = self.read_only_grants.get(&index) {
                let answer = plan.access_to(path).context(format_args!("look up {path}"))?;
                // A rule for a program's folder also shows the secrets in it.
                let shows_secrets = tool_folders.belongs_to_one_program(&answer.target)
                    || answer.secret.is_some()
                    || is_dotenv(&answer.target);
                if answer.visibility.shows_host() && !shows_secrets {
                    continue;
                }
            }
            grants.push(grant.clone());
        }
        Ok(grants)
    }

    fn grant(&mut self, line: impl Into<String>) {
        self.grants.push(line.into());
    }

    fn restrict(&mut self, restriction: impl Into<String>) {
        self.restrictions.insert(restriction.into());
    }

    /// Records the target of `path` if it is outside the workspace. Returns the target, formatted for the prompt.
    fn record_granted_path(&mut self, path: &AbsPath, context: &LaunchContext) -> Result<String, IoError> {
        let target = real_path(path)?;
        let formatted = context.abbreviate(&target);
        if !target.is_within(&context.workspace) {
            self.outside_paths.insert(target);
        }
        Ok(formatted)
    }

    fn add_fs_base(&mut self, base: BuiltInBase, user_base: BuiltInBase) {
        if base != BuiltInBase::Default {
            self.restrict(format!("base: {}", base.name()));
        }
        match (user_base, base) {
            _ if base == user_base => {}
            (BuiltInBase::Default, BuiltInBase::Strict) => {}
            (_, BuiltInBase::None) => self.grant(
                "read the keys, histories and .env files that are hidden by default, \
                 and drop git's protection (base: none)",
            ),
            _ => self.grant(format!("use the base {} in place of your {}", base.name(), user_base.name())),
        }
    }

    fn add_env_base(&mut self, base: BuiltInBase, user_base: BuiltInBase) {
        if base == BuiltInBase::None {
            self.restrict("base: {env: none}");
        } else if user_base == BuiltInBase::None {
            self.grant("read the default variables");
        }
    }

    fn add_path_rule(
        &mut self,
        rule: &PathRule,
        is_in_writable_folder: bool,
        context: &LaunchContext,
    ) -> Result<(), IoError> {
        let is_read_only = rule.access == Access::ReadOnly;
        // Wildcards can match a hidden file that does not exist yet.
        if is_read_only && rule.pattern.is_none() {
            self.read_only_grants.insert(self.grants.len(), rule.path.clone());
        }
        if rule.access.grants() {
            let grant = self.record_path_grant(rule, context)?;
            self.grant(grant);
        }
        if !rule.access.grants() || (is_read_only && is_in_writable_folder) {
            self.restrict(spell_rule(rule, context));
        }
        Ok(())
    }

    /// Records the path of a rule that grants access, and returns the rule's line for the prompt.
    fn record_path_grant(&mut self, rule: &PathRule, context: &LaunchContext) -> Result<String, IoError> {
        let verb = if rule.access == Access::ReadWrite { "read and write" } else { "read" };
        Ok(format!("{verb} {}", rule.with_wildcards(self.record_granted_path(&rule.path, context)?)))
    }

    fn add_agent_network(
        &mut self,
        network: &Network,
        user: &Network,
        context: &LaunchContext,
    ) -> Result<(), IoError> {
        let grants = self.record_network(network, context)?;
        self.grants.extend(grants);
        self.add_switch(&AGENT_HOLDS_KEY, &network.agent_holds_key, &user.agent_holds_key);
        self.add_agent_login(network, user);
        self.add_ports(network, user);
        if network.mode.as_ref().is_some_and(|mode| mode.value == Mode::Enforce) {
            self.restrict("mode: enforce");
        }
        self.add_switch(&WITHOUT_AGENT_DOMAINS, &network.without_agent_domains, &user.without_agent_domains);
        Ok(())
    }

    /// Either value needs approval. `route` protects the login, but whether to accept the risk under a provider's terms
    /// is for the user to decide.
    fn add_agent_login(&mut self, network: &Network, user: &Network) {
        let Some(Sourced { value, .. }) = network.agent_login else { return };
        if value == AgentLogin::Route {
            self.restrict("agent_login: route");
        }
        if user.agent_login.as_ref().is_none_or(|chosen| chosen.value != value) {
            self.grant(match value {
                AgentLogin::Route => {
                    "use the agent's login through the proxy, which its provider's terms may forbid"
                }
                AgentLogin::File => "read the agent's real login",
            });
        }
    }

    /// Records the files and routes of the agent's or a tool's section, and returns its lines for the prompt.
    fn record_network(&mut self, network: &Network, context: &LaunchContext) -> Result<Vec<String>, IoError> {
        let mut grants = network_grants(network);
        for file in &network.extra_ca {
            let path = self.record_granted_path(&file.value, context)?;
            grants.push(format!("trust the root certificates in {path}"));
        }
        // A route is also a restriction, because it can replace a more permissive route of the user's.
        for host in network.routes.keys().chain(network.url_routes.keys()) {
            self.restrict(format!("the route to {host}"));
        }
        Ok(grants)
    }

    /// The lists of `ports` are merged. So the project's list restricts the session if the user has no list, and
    /// otherwise grants the ports that the user's list lacks.
    fn add_ports(&mut self, network: &Network, user: &Network) {
        let ports: BTreeSet<u16> = network.ports.iter().map(|port| port.value).collect();
        let user_ports: BTreeSet<u16> = user.ports.iter().map(|port| port.value).collect();
        if !ports.is_empty() {
            self.restrict(format!("ports: {:?}", Vec::from_iter(&ports)));
        }
        if !user_ports.is_empty() {
            for port in ports.difference(&user_ports) {
                self.grant(format!("reach allowed hosts on port {port} too"));
            }
        }
    }

    fn add_switch(&mut self, switch: &Switch, project: &Option<Sourced<bool>>, user: &Option<Sourced<bool>>) {
        let Some(project) = project else { return };
        if project.value == switch.strict_value {
            self.restrict(switch.restriction);
        } else if project.value != value_or_default(user) {
            self.grant(switch.grant);
        }
    }

    fn add_ssh_agent(&mut self, policy: &Policy, user: &Policy) {
        let (setting, user_setting) = (policy.ssh_agent_setting(), user.ssh_agent_setting());
        self.add_switch(&SSH_AGENT, &setting, &user_setting);
        // In earlier releases `env: [SSH_AUTH_SOCK]` granted only the variable, so their approvals must not match.
        if setting != policy.ssh_agent && !value_or_default(&user_setting) {
            self.outside_paths.insert(AbsPath::from_root(SSH_AGENT_SOCKET));
        }
    }

    /// A secret's variable or file is hidden from the session, so declaring the secret is also a restriction.
    fn add_secret(&mut self, name: &str, rule: &SecretRule, context: &LaunchContext) -> Result<(), IoError> {
        match &rule.from {
            SecretSource::Env(variable) => {
                self.restrict(format!("the secret in ${variable}"));
                self.grant(format!("take the secret {name} from your variable {variable}"));
            }
            SecretSource::File(path) => {
                self.restrict(format!("the secret in {}", context.abbreviate(path)));
                let target = self.record_granted_path(path, context)?;
                self.grant(format!("take the secret {name} from the file {target}"));
            }
            SecretSource::Command(argv) => {
                self.grant(format!("run outside the sandbox, for the secret {name}: {argv:?}"));
            }
        }
        Ok(())
    }

    fn add_tool(&mut self, name: &str, tool: &Tool, context: &LaunchContext) -> Result<(), IoError> {
        let mut details = Vec::new();
        for (variable, secret) in &tool.secret_env {
            details.push(format!("hold the secret {} in {variable}", secret.value));
        }
        for (variable, value) in &tool.env {
            details.push(format!("have {variable}={value:?}"));
        }
        details.push(match (&tool.arguments.allow, &tool.arguments.deny[..]) {
            (None, []) => "be called with any arguments".to_owned(),
            (None, denied) => format!("be called with any arguments but {}", format_patterns(denied)),
            (Some(allowed), []) => format!("be called with {}", format_patterns(allowed)),
            (Some(allowed), denied) => {
                format!("be called with {} but not {}", format_patterns(allowed), format_patterns(denied))
            }
        });
        details.extend(self.record_network(&tool.network, context)?);
        for rule in &tool.fs {
            details.push(match rule.access.grants() {
                true => self.record_path_grant(rule, context)?,
                false => format!("use files only as {} permits", spell_rule(rule, context)),
            });
        }
        if !tool.network.ports.is_empty() {
            let ports = Vec::from_iter(tool.network.ports.iter().map(|port| port.value));
            details.push(format!("use only the ports {ports:?}"));
        }
        self.grant(format!("run in a separate sandbox, as the tool {name}: {:?}", tool.command));
        self.grants.extend(details.iter().map(|detail| format!("    which may {detail}")));
        Ok(())
    }

    /// `None` is `auto`.
    fn add_backend(&mut self, backend: Option<Backend>, user_backend: Option<Backend>) {
        if backend == Some(Backend::None) {
            self.grant("run with no sandbox, and so do all that you can (sandbox: none)");
            return;
        }
        if let Some(backend) = backend {
            self.restrict(format!("sandbox: {backend}"));
        }
        // No backend is stronger than `namespaces`.
        if backend != Some(Backend::Namespaces) && backend != user_backend {
            let name = backend.map_or("auto", Backend::name);
            self.grant(format!("use the backend {name}, which may be weaker"));
        }
    }

    /// A session could write a policy that makes the next one unrecorded, or that lets its own journal expire.
    fn add_undo(&mut self, project: &Undo, user: &Undo) {
        match (project.is_on.as_ref().map(|is_on| is_on.value), user.retention()) {
            (Some(true), _) => self.restrict("undo: true"),
            (Some(false), Some(_)) => {
                self.grant("change files with no journal, so that nothing can be undone")
            }
            _ => {}
        }
        let own = user.limits();
        if let Some(keep) = project.keep.as_ref().filter(|keep| keep.value < own.keep) {
            self.grant(format!("keep its journal for only {}", humantime::format_duration(keep.value)));
        }
        if let Some(size) = project.max_size.as_ref().filter(|size| size.value < own.max_size) {
            self.grant(format!("have this workspace's older journals removed beyond {} bytes", size.value));
        }
    }

    /// A longer time stores more of the user's screens, and a shorter one hides what a session did.
    fn add_history(&mut self, project: &History, user: &History) {
        let mut merged = user.clone();
        merged.merge(project.clone());
        match merged.retention() {
            retention if retention == user.retention() => {}
            Some(keep) => {
                self.grant(format!("have its last screen stored for {}", humantime::format_duration(keep)))
            }
            None => self.grant("end without its last screen being stored"),
        }
    }

    fn add_limit(&mut self, limit: Limit, amount: Amount, user_amount: Option<Amount>) {
        if let Amount::AtMost(amount) = amount {
            self.restrict(format!("resources.{limit}: {amount}"));
        }
        let whose = if user_amount.is_some() { "your" } else { "the default" };
        match (user_amount.unwrap_or_else(|| limit.default_amount()), amount) {
            (Amount::AtMost(old), Amount::AtMost(new)) if old < new => {
                self.grant(format!("raise {whose} resources.{limit} from {old} to {new}"))
            }
            (Amount::AtMost(old), Amount::Unlimited) => {
                self.grant(format!("turn off {whose} resources.{limit} of {old}"))
            }
            _ => {}
        }
    }
}

fn spell_rule(rule: &PathRule, context: &LaunchContext) -> String {
    format!("{}:{}", rule.access.keyword(), rule.with_wildcards(context.abbreviate(&rule.path)))
}

fn is_dotenv(path: &AbsPath) -> bool {
    path.file_name().is_some_and(is_dotenv_name)
}

fn format_patterns(patterns: &[ArgumentPattern]) -> String {
    format!("{:?}", patterns.iter().map(|pattern| pattern.join(" ")).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use airlock_sandbox::Layer;

    use super::*;
    use crate::language::LoadedPolicy;

    #[test]
    fn restrictions_keep_the_wording_that_approvals_store() {
        let text = "
            base: {name: strict, env: none}
            sandbox: bwrap
            fs: [deny:~/x, deny-write:y, deny-rename:z]
            network:
              mode: enforce
              ports: [443, 80]
              agent_domains: none
              agent_key: route
              routes: {a.test: {secret: A}}
            secrets: {A: {env: TOKEN}, B: {file: ~/token}}
            resources: {memory: 1k, cpu: 2, max_pids: 3, max_fds: 4}
            ssh_agent: false
            signing: false
            debugging: false
            dangerously_skip_permissions: false
            audit: true";
        let context = LaunchContext::example();
        let loaded =
            LoadedPolicy::parse(&context.cwd.join("p.yaml"), text.into(), Layer::Project, &context).unwrap();
        let effects = PolicyEffects::new(&loaded.policy, &Policy::default(), &context).unwrap();
        let expected = [
            "agent_domains: none",
            "agent_key: route",
            "audit: true",
            "base: strict",
            "base: {env: none}",
            "dangerously_skip_permissions: false",
            "debugging: false",
            "deny-rename:./z",
            "deny-write:./y",
            "deny:~/x",
            "mode: enforce",
            "ports: [80, 443]",
            "resources.cpu: 2",
            "resources.max_fds: 4",
            "resources.max_pids: 3",
            "resources.memory: 1024",
            "sandbox: bwrap",
            "signing: false",
            "ssh_agent: false",
            "the route to a.test",
            "the secret in $TOKEN",
            "the secret in ~/token",
        ];
        assert_eq!(Vec::from_iter(effects.restrictions), expected);
    }
}
