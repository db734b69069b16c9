//! The whole policy. Its fields are the JSON that scripts read.

use std::collections::BTreeMap;

use airlock_base::resolve::resolve;
use airlock_base::{AbsPath, Context};
use airlock_sandbox::{Access, Backend, Layer, PathRule, Plan, Resources, Source, Visibility};
use serde::Serialize;
use serde_json::Value;

use super::boundary::Boundary;
use super::routes::RouteSummary;
use super::{Cited, FsRule};
use crate::Error;
use crate::blueprint::{Blueprint, Origin};
use crate::language::{EnvRule, Layers, Sourced, Tool, value_of};
use crate::spec::ArgumentPattern;
use crate::trust::Standing;

#[derive(Serialize)]
pub struct Summary {
    pub backend: &'static str,
    /// What the backend cannot enforce of this plan.
    pub gaps: Vec<String>,
    pub workspace: String,
    pub profile: Option<String>,
    pub base: &'static str,
    pub files: Vec<String>,
    pub trust: Standing,
    pub fs: Vec<Path>,
    pub domains: Vec<Domain>,
    pub local_ports: Vec<Port>,
    pub ports: Vec<Port>,
    pub publish: Vec<Published>,
    pub hosts: Vec<Pin>,
    pub routes: Vec<RouteSummary>,
    pub env: Vec<Variable>,
    resources: Resources,
    pub secrets: Vec<Entry>,
    pub tools: Vec<ToolSummary>,
    pub options: Vec<Entry>,
    /// Keys that this version reads and cannot enforce, of which there are none.
    unenforced: [Entry; 0],
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Path {
    #[serde(flatten)]
    pub rule: FsRule,
    pub exists: bool,
    /// Whether a stronger rule for the same path undoes it.
    pub overridden: bool,
    #[serde(skip)]
    pub short: String,
}

#[derive(Serialize)]
pub struct Domain {
    pub host: String,
    pub origin: Origin,
    #[serde(flatten)]
    pub from: Cited,
}

#[derive(Serialize)]
pub struct Port {
    pub port: u16,
    #[serde(flatten)]
    pub from: Cited,
}

#[derive(Serialize)]
pub struct Published {
    pub host_port: u16,
    pub port: u16,
    #[serde(flatten)]
    pub from: Cited,
}

#[derive(Serialize)]
pub struct Pin {
    pub host: String,
    pub address: String,
    #[serde(flatten)]
    pub from: Cited,
}

/// Never its value.
#[derive(Serialize)]
pub struct Variable {
    pub name: String,
    /// Whether the session would get any variable by this rule.
    pub passed: bool,
    #[serde(flatten)]
    pub from: Cited,
}

#[derive(Serialize)]
pub struct Entry {
    pub name: String,
    pub value: Value,
    #[serde(flatten)]
    pub from: Cited,
}

#[derive(Serialize)]
pub struct ToolSummary {
    pub name: String,
    description: String,
    pub command: Vec<String>,
    /// For each variable, the secret that it holds.
    pub secrets: BTreeMap<String, String>,
    pub fs: Vec<FsRule>,
    pub domains: Vec<String>,
    pub local_ports: Vec<Port>,
    pub ports: Vec<Port>,
    pub routes: Vec<RouteSummary>,
    pub mode: &'static str,
    pub allow: Option<Vec<ArgumentPattern>>,
    pub deny: Vec<ArgumentPattern>,
    timeout_seconds: f64,
    #[serde(flatten)]
    pub from: Cited,
}

impl Summary {
    pub fn new(blueprint: &Blueprint<'_>, layers: &Layers, trust: Standing) -> Result<Self, Error> {
        let Blueprint { policy, setting, .. } = blueprint;
        let network = blueprint.network();
        let plan = blueprint.plan()?;
        let Boundary { backend, gaps, warnings } = Boundary::new(blueprint, &plan)?;
        let chains = [&layers.user].into_iter().chain(layers.project.iter().map(|project| &project.chain));
        Ok(Self {
            backend,
            gaps: gaps.iter().map(ToString::to_string).collect(),
            workspace: setting.workspace.to_string(),
            profile: blueprint.profile.as_ref().map(|profile| profile.name.clone()),
            base: blueprint.base().name(),
            files: chains
                .flat_map(|chain| chain.files.iter().rev())
                .map(|(path, _)| path.to_string())
                .collect(),
            trust,
            fs: paths(blueprint, &plan)?,
            domains: blueprint
                .domains()
                .iter()
                .rev()
                .map(|(origin, host)| Domain {
                    host: host.value.to_string(),
                    origin: *origin,
                    from: (&host.source).into(),
                })
                .collect(),
            local_ports: ports(&network.local_ports),
            ports: ports(&network.ports),
            publish: network
                .published
                .iter()
                .map(|Sourced { value: (host_port, port), source }| Published {
                    host_port: *host_port,
                    port: *port,
                    from: source.into(),
                })
                .collect(),
            routes: RouteSummary::of_agent(blueprint),
            hosts: network
                .pinned
                .iter()
                .map(|(host, pin)| Pin {
                    host: host.clone(),
                    address: pin.value.to_string(),
                    from: (&pin.source).into(),
                })
                .collect(),
            env: variables(blueprint),
            resources: policy.resources(),
            secrets: policy
                .secrets
                .iter()
                .map(|(name, from)| Entry::new(name, from.value.describe(), &from.source))
                .collect(),
            tools: policy.tools.iter().map(|(name, tool)| ToolSummary::new(name, tool)).collect(),
            options: options(blueprint)?,
            warnings: [warnings, policy.warnings(setting)].concat(),
            unenforced: [],
        })
    }
}

impl Entry {
    fn new(name: &str, value: impl Into<Value>, source: &Source) -> Self {
        Self { name: name.to_owned(), value: value.into(), from: source.into() }
    }
}

impl ToolSummary {
    fn new(name: &str, tool: &Tool) -> Self {
        Self {
            name: name.to_owned(),
            description: tool.description.clone(),
            command: tool.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            secrets: tool
                .secret_env
                .iter()
                .map(|(variable, secret)| (variable.clone(), secret.value.clone()))
                .collect(),
            fs: tool.fs.iter().map(FsRule::from).collect(),
            domains: tool.network.domains.iter().map(|domain| domain.value.to_string()).collect(),
            local_ports: ports(&tool.network.local_ports),
            ports: ports(&tool.network.ports),
            routes: RouteSummary::of_network(&tool.network),
            mode: value_of(&tool.network.mode).name(),
            allow: tool.arguments.allow.clone(),
            deny: tool.arguments.deny.clone(),
            timeout_seconds: tool.timeout.as_secs_f64(),
            from: (&tool.source).into(),
        }
    }
}

fn paths(blueprint: &Blueprint<'_>, plan: &Plan) -> Result<Vec<Path>, Error> {
    let to_come = blueprint.missing_folders()?;
    let mut rules: Vec<(PathRule, bool)> = Vec::new();
    for rule in &plan.rules {
        let to = resolve(&rule.path).context(format_args!("look up {}", rule.path))?;
        let exists = to.kind.exists() || to_come.contains(&to.target);
        rules.push((PathRule { path: to.target, ..rule.clone() }, exists));
    }
    rules.sort_by(|(left, _), (right, _)| {
        (&left.path, right.source.layer, left.source.depth).cmp(&(
            &right.path,
            left.source.layer,
            right.source.depth,
        ))
    });
    rules.dedup_by(|(later, _), (first, _)| {
        (&later.path, later.access, &later.source.place) == (&first.path, first.access, &first.source.place)
    });
    let is_private =
        |path: &AbsPath| rules.iter().any(|(rule, _)| rule.access == Access::Private && rule.path == *path);
    let describe = |(rule, exists): &(PathRule, bool)| {
        let now = plan.view.at(&rule.path);
        let holds = match rule.access {
            Access::Private => !now.shows_host(),
            Access::Deny => {
                now == Visibility::Hidden || (now == Visibility::Private && !is_private(&rule.path))
            }
            Access::Reveal => now.shows_host(),
            Access::ReadWrite => now == Visibility::Writable,
            Access::ReadOnly => now == Visibility::ReadOnly,
            Access::DenyWrite => now != Visibility::Writable,
            Access::DenyRename => true,
        };
        Path {
            rule: rule.into(),
            exists: *exists,
            overridden: *exists && !holds,
            short: blueprint.setting.short(&rule.path),
        }
    };
    Ok(rules.iter().map(describe).collect())
}

fn ports(listed: &[Sourced<u16>]) -> Vec<Port> {
    listed.iter().map(|port| Port { port: port.value, from: (&port.source).into() }).collect()
}

/// Of the base's many rules, only those that pass something.
fn variables(blueprint: &Blueprint<'_>) -> Vec<Variable> {
    let argv = blueprint.argv(blueprint.profile.iter().map(|profile| profile.name.clone().into()).collect());
    let env = blueprint.env(&argv);
    let describe = |Sourced { value: rule, source }: &Sourced<EnvRule>| {
        let passed = matches!(rule, EnvRule::Set(..)) || env.keys().any(|name| rule.passes(name));
        (passed || source.layer != Layer::BuiltIn).then(|| Variable {
            name: rule.name().to_owned(),
            passed,
            from: source.into(),
        })
    };
    let mut variables: Vec<Variable> = blueprint.env_rules(&argv).iter().filter_map(describe).collect();
    variables.dedup_by(|later, first| (&later.name, &later.from.source) == (&first.name, &first.from.source));
    variables
}

fn options(blueprint: &Blueprint<'_>) -> Result<Vec<Entry>, Error> {
    let policy = blueprint.policy;
    let switches = [
        ("ssh_agent", &policy.ssh_agent),
        ("dangerously_skip_permissions", &policy.skip_permissions),
        ("trace", &policy.trace),
        ("audit", &policy.audit),
        ("accept_gaps", &policy.accept_gaps),
    ];
    let switches = switches
        .into_iter()
        .filter_map(|(name, given)| given.as_ref().map(|given| Entry::new(name, given.value, &given.source)));
    let backend = policy
        .backend
        .iter()
        .map(|chosen| Entry::new("sandbox", chosen.value.map_or("auto", Backend::name), &chosen.source));
    let limits = policy
        .limits
        .iter()
        .map(|(key, limit)| Entry::new(&format!("resources.{key}"), limit.value, &limit.source));
    let detach =
        policy.detach_key.iter().map(|key| Entry::new("detach_key", key.value.to_string(), &key.source));
    let switches = switches.chain(backend).chain(limits).chain(detach);
    let base = policy.fs_base.iter().map(|base| Entry::new("base", base.value.name(), &base.source));
    let shell = policy.shell.iter().map(|shell| Entry::new("shell", shell.value.clone(), &shell.source));
    let settings = policy.agent_settings.iter().map(|(agent, file)| {
        Entry::new(&format!("agent_settings.{agent}"), file.value.to_string(), &file.source)
    });
    let mode =
        policy.network.mode.iter().map(|mode| Entry::new("network.mode", mode.value.name(), &mode.source));
    let key = policy.network.agent_holds_key.iter().map(|choice| {
        Entry::new("network.agent_key", if choice.value { "env" } else { "route" }, &choice.source)
    });
    let proxy = blueprint
        .upstream_proxy(None)?
        .map(|proxy| Entry::new("network.upstream_proxy", proxy.value.to_string(), &proxy.source));
    let roots = policy
        .network
        .extra_ca
        .iter()
        .map(|file| Entry::new("network.extra_ca", file.value.to_string(), &file.source));
    Ok(base
        .chain(mode)
        .chain(key)
        .chain(proxy)
        .chain(roots)
        .chain(switches)
        .chain(shell)
        .chain(settings)
        .collect())
}
