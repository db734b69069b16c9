//! What a project's policy would grant, and what it restricts.

use std::collections::BTreeSet;

use airlock_base::paths::real_path;
use airlock_base::{AbsPath, Context};
use airlock_proxy::Mode;
use airlock_sandbox::{Access, Backend, PathRule, is_dotenv_name};

use super::network_grants::network_grants;
use super::shown;
use crate::Error;
use crate::blueprint::{Blueprint, caches};
use crate::language::{Foundation, Network, Policy, SecretRule, SecretSource, Sourced, Tool, value_of};
use crate::profile::Profiles;
use crate::setting::Setting;
use crate::spec::ArgumentPattern;

#[derive(Default)]
pub struct Terms {
    /// For people. Each `ro:` rule is among them.
    pub grants: Vec<String>,
    /// Stored with an approval and compared as text, so their wording is a stored format.
    pub restrictions: BTreeSet<String>,
    /// The granted paths outside the workspace, without symlinks.
    pub reaches: BTreeSet<AbsPath>,
    /// The `ro:` rules, each with its place in `grants`. One grants nothing if its path shows anyway.
    read_only: Vec<(usize, AbsPath)>,
}

impl Terms {
    /// `weaker` is the user's own policy.
    pub fn of(policy: &Policy, weaker: &Policy, setting: &Setting) -> Result<Self, Error> {
        // No `..` here: a new key must be judged before it compiles.
        let Policy {
            fs_base,
            env_base,
            fs,
            network,
            env,
            secrets,
            tools,
            ssh_agent,
            skip_permissions,
            trace: _,
            shell,
            agent_settings,
            backend,
            // For the user's own policy only.
            accept_gaps: _,
            detach_key: _,
            limits: _,
            audit,
            is_unapproved: _,
        } = policy;
        let mut terms = Self::default();
        terms.bases(fs_base, env_base, weaker);
        fs.iter().try_for_each(|rule| terms.path_rule(rule, setting))?;
        let reached = terms.network(network, setting)?;
        terms.grants.extend(reached);
        terms.switch(
            (&network.agent_holds_key, &weaker.network.agent_holds_key),
            false,
            "agent_key: route",
            "read the agent's real API key",
        );
        terms.ports(network, &weaker.network);
        terms.restrictions.extend(
            network
                .mode
                .iter()
                .filter(|mode| mode.value == Mode::Enforce)
                .map(|_| "mode: enforce".to_owned()),
        );
        let suppresses = (&network.without_agent_domains, &weaker.network.without_agent_domains);
        terms.switch(suppresses, true, "agent_domains: none", "reach the agent's own domains");
        terms.switch((ssh_agent, &weaker.ssh_agent), false, "ssh_agent: false", "use your ssh-agent");
        let skips = (skip_permissions, &weaker.skip_permissions);
        terms.switch(
            skips,
            false,
            "dangerously_skip_permissions: false",
            "run the agent without its approval prompts",
        );
        terms.grants.extend(env.iter().map(|rule| match rule.value.name() {
            "*" => "read every variable of yours".to_owned(),
            name => format!("read your variable {name}"),
        }));
        secrets.iter().try_for_each(|(name, rule)| terms.secret(name, &rule.value, setting))?;
        tools.iter().try_for_each(|(name, tool)| terms.tool(name, tool, setting))?;
        terms
            .grants
            .extend(shell.iter().map(|shell| format!("start {:?} when given no command", shell.value)));
        for (agent, file) in agent_settings {
            terms.grants.push(format!("give {agent} the settings in {}", shown(&file.value, setting)?));
            terms.reach(&file.value, setting)?;
        }
        terms.backend(backend, weaker);
        terms.limits(policy, weaker);
        terms.switch((audit, &weaker.audit), true, "audit: true", "undo your own audit");
        Ok(terms)
    }

    /// The grants, less the `ro:` rules that only narrow what `weaker` shows.
    pub fn grants_given(
        &self,
        weaker: &Policy,
        setting: &Setting,
        profiles: &Profiles,
    ) -> Result<Vec<String>, Error> {
        let mut narrowing = BTreeSet::new();
        // If the weaker layers make no plan, they show nothing.
        if let Some(plan) =
            self.read_only.first().and_then(|_| Blueprint::for_files(weaker, setting, profiles).plan().ok())
        {
            for (place, path) in &self.read_only {
                let answer = plan.answer(path).context(format_args!("look up {path}"))?;
                // It would show a tool what the agent has put in a cache.
                let is_in_cache = caches::folders(setting)
                    .any(|cache| path.is_within(&cache) || answer.target.is_within(&cache));
                if answer.visibility.shows_host()
                    && !is_in_cache
                    && !answer.target.file_name().is_some_and(is_dotenv_name)
                {
                    narrowing.insert(*place);
                }
            }
        }
        let granting = self.grants.iter().enumerate().filter(|(place, _)| !narrowing.contains(place));
        Ok(granting.map(|(_, grant)| grant.clone()).collect())
    }

    fn bases(
        &mut self,
        fs: &Option<Sourced<Foundation>>,
        env: &Option<Sourced<Foundation>>,
        weaker: &Policy,
    ) {
        if let Some(Sourced { value: base, .. }) = fs {
            self.restrictions
                .extend((*base != Foundation::Default).then(|| format!("base: {}", base.name())));
            match (value_of(&weaker.fs_base), *base) {
                (old, new) if old == new => {}
                (Foundation::Default, Foundation::Strict) => {}
                (_, Foundation::None) => self.grants.push("read the keys, histories and .env files that are hidden by default, and drop git's protection (base: none)".to_owned()),
                (old, new) => self.grants.push(format!("use the base {} in place of your {}", new.name(), old.name())),
            }
        }
        match env.as_ref().map(|base| base.value) {
            Some(Foundation::None) => drop(self.restrictions.insert("base: {env: none}".to_owned())),
            Some(_) if value_of(&weaker.env_base) == Foundation::None => {
                self.grants.push("read the default variables".to_owned())
            }
            _ => {}
        }
    }

    /// Ports add up. So a first list narrows, and each port beyond a weaker layer's list is a grant.
    fn ports(&mut self, network: &Network, weaker: &Network) {
        let [new, old] = [network, weaker]
            .map(|network| network.ports.iter().map(|port| port.value).collect::<BTreeSet<_>>());
        self.restrictions.extend((!new.is_empty()).then(|| format!("ports: {:?}", Vec::from_iter(&new))));
        let beyond = new.difference(&old).filter(|_| !old.is_empty());
        self.grants.extend(beyond.map(|port| format!("reach allowed hosts on port {port} too")));
    }

    /// What `network` grants. A route can also narrow one of a weaker layer.
    fn network(&mut self, network: &Network, setting: &Setting) -> Result<Vec<String>, Error> {
        let mut grants = network_grants(network);
        for file in &network.extra_ca {
            grants.push(format!("trust the root certificates in {}", shown(&file.value, setting)?));
            self.reach(&file.value, setting)?;
        }
        self.restrictions.extend(network.routes.keys().map(|host| format!("the route to {host}")));
        Ok(grants)
    }

    fn path_rule(&mut self, rule: &PathRule, setting: &Setting) -> Result<(), Error> {
        if rule.access == Access::ReadOnly {
            self.read_only.push((self.grants.len(), rule.path.clone()));
        }
        if rule.access.grants() {
            self.grants.push(path_grant(rule, setting)?);
            self.reach(&rule.path, setting)?;
        }
        let is_in_workspace =
            rule.path.is_within(&setting.workspace) && !rule.path.file_name().is_some_and(is_dotenv_name);
        if !rule.access.grants() || (rule.access == Access::ReadOnly && is_in_workspace) {
            self.restrictions.insert(format!("{}:{}", rule.access.word(), setting.short(&rule.path)));
        }
        Ok(())
    }

    fn reach(&mut self, path: &AbsPath, setting: &Setting) -> Result<(), Error> {
        self.reaches.extend(Some(real_path(path)?).filter(|real| !real.is_within(&setting.workspace)));
        Ok(())
    }

    /// A yes or no, of which `tight` is the stricter answer.
    fn switch(
        &mut self,
        (new, old): (&Option<Sourced<bool>>, &Option<Sourced<bool>>),
        tight: bool,
        restriction: &str,
        grant: &str,
    ) {
        match new.as_ref().map(|new| new.value) {
            Some(value) if value == tight => drop(self.restrictions.insert(restriction.to_owned())),
            Some(value) if value != value_of(old) => self.grants.push(grant.to_owned()),
            _ => {}
        }
    }

    fn secret(&mut self, name: &str, rule: &SecretRule, setting: &Setting) -> Result<(), Error> {
        let grant = match &rule.from {
            SecretSource::Env(variable) => {
                self.restrictions.insert(format!("the secret in ${variable}"));
                format!("take the secret {name} from your variable {variable}")
            }
            SecretSource::File(path) => {
                self.restrictions.insert(format!("the secret in {}", setting.short(path)));
                self.reach(path, setting)?;
                format!("take the secret {name} from the file {}", shown(path, setting)?)
            }
            SecretSource::Command(argv) => {
                format!("run outside the sandbox, for the secret {name}: {argv:?}")
            }
        };
        self.grants.push(grant);
        Ok(())
    }

    fn tool(&mut self, name: &str, tool: &Tool, setting: &Setting) -> Result<(), Error> {
        self.grants.push(format!("run outside the sandbox, as the tool {name}: {:?}", tool.command));
        let mut details: Vec<String> = tool
            .secret_env
            .iter()
            .map(|(variable, secret)| format!("hold the secret {} in {variable}", secret.value))
            .collect();
        details.extend(tool.env.iter().map(|(variable, value)| format!("have {variable}={value:?}")));
        let rules = |patterns: &[ArgumentPattern]| {
            format!("{:?}", patterns.iter().map(|words| words.join(" ")).collect::<Vec<_>>())
        };
        details.push(match (&tool.arguments.allow, &tool.arguments.deny[..]) {
            (None, []) => "be called with any arguments".to_owned(),
            (None, denied) => format!("be called with any arguments but {}", rules(denied)),
            (Some(allowed), _) => format!("be called with {}", rules(allowed)),
        });
        details.extend(self.network(&tool.network, setting)?);
        for rule in tool.fs.iter().filter(|rule| rule.access.grants()) {
            details.push(path_grant(rule, setting)?);
            self.reach(&rule.path, setting)?;
        }
        self.grants.extend(details.iter().map(|detail| format!("    which may {detail}")));
        Ok(())
    }

    /// No backend is stronger than `namespaces`.
    fn backend(&mut self, wanted: &Option<Sourced<Option<Backend>>>, weaker: &Policy) {
        let named = value_of(wanted).filter(|backend| *backend != Backend::None);
        self.restrictions.extend(named.map(|backend| format!("sandbox: {backend}")));
        self.grants.extend(match wanted.as_ref().map(|wanted| wanted.value) {
            Some(Some(Backend::None)) => {
                Some("run with no sandbox, and so do all that you can (sandbox: none)".to_owned())
            }
            Some(wanted) if wanted != Some(Backend::Namespaces) && wanted != value_of(&weaker.backend) => {
                Some(format!("use the backend {}, which may be weaker", wanted.map_or("auto", Backend::name)))
            }
            _ => None,
        });
    }

    fn limits(&mut self, policy: &Policy, weaker: &Policy) {
        for (key, Sourced { value, .. }) in &policy.limits {
            self.restrictions.insert(format!("resources.{key}: {value}"));
            let lower = weaker.limits.get(key).filter(|own| own.value < *value);
            self.grants
                .extend(lower.map(|own| format!("raise your resources.{key} from {} to {value}", own.value)));
        }
    }
}

fn path_grant(rule: &PathRule, setting: &Setting) -> Result<String, Error> {
    let verb = if rule.access == Access::ReadWrite { "read and write" } else { "read" };
    Ok(format!("{verb} {}", shown(&rule.path, setting)?))
}
