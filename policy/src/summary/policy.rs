//! The summary of a whole policy.

use std::ffi::OsString;

use airlock_sandbox::{Layer, Resources, Source};
use serde::Serialize;

use super::backend::BackendReport;
use super::network::{self, DomainSummary, PinnedHostSummary, PortSummary, PublishedPortSummary};
use super::options::{NamedValue, options, secrets};
use super::paths::{PathSummary, paths};
use super::routes::RouteSummary;
use super::source::RuleSource;
use super::tools::ToolSummary;
use crate::Error;
use crate::language::{EnvRule, Layers, Sourced};
use crate::resolve::ResolvedPolicy;
use crate::trust::TrustStatus;

/// The output of `explain --json`. Scripts read it, so the names of its fields must not change.
#[derive(Serialize)]
pub struct Summary {
    /// The backend that a launch would use.
    pub backend: &'static str,
    /// The rules that the backend cannot enforce.
    pub gaps: Vec<String>,
    /// The workspace's path.
    pub workspace: String,
    /// The name of the agent's profile.
    pub profile: Option<String>,
    /// The name of the built-in base.
    pub base: &'static str,
    /// Whether the session writes to the home folder through the private layer.
    pub private_layer: bool,
    /// The policy files, the weakest first.
    pub files: Vec<String>,
    /// Whether the project's policy is approved.
    pub trust: TrustStatus,
    /// The path rules.
    pub fs: Vec<PathSummary>,
    /// The host rules.
    pub domains: Vec<DomainSummary>,
    /// The reachable ports of the host's loopback.
    pub local_ports: Vec<PortSummary>,
    /// The ports to which the allowed hosts are limited.
    pub ports: Vec<PortSummary>,
    /// The published ports.
    pub publish: Vec<PublishedPortSummary>,
    /// The host names with fixed addresses.
    pub hosts: Vec<PinnedHostSummary>,
    /// The agent's routes.
    pub routes: Vec<RouteSummary>,
    /// The rules for variables.
    pub env: Vec<VariableSummary>,
    resources: Resources,
    /// The declared secrets.
    pub secrets: Vec<NamedValue>,
    /// The tools.
    pub tools: Vec<ToolSummary>,
    /// The keys that hold a single value.
    pub options: Vec<NamedValue>,
    /// The keys that Airlock accepts but cannot enforce. There are none, and the field stays for scripts.
    unenforced: [NamedValue; 0],
    /// Warnings about the backend and about the tools.
    pub warnings: Vec<String>,
}

/// One rule for variables. It never includes a value.
#[derive(Serialize)]
pub struct VariableSummary {
    /// The variable's name, or a pattern.
    pub name: String,
    /// Whether the session would get any variable through this rule.
    pub passed: bool,
    /// The rule's source.
    #[serde(flatten)]
    pub from: RuleSource,
}

impl Summary {
    /// Summarizes `resolved`, which was made from `layers`.
    pub fn new(resolved: &ResolvedPolicy<'_>, layers: &Layers, trust: TrustStatus) -> Result<Self, Error> {
        let ResolvedPolicy { policy, context, .. } = resolved;
        let agent_network = resolved.network();
        let BackendReport { backend, plan, gaps, warnings } = BackendReport::new(resolved, &[])?;
        Ok(Self {
            backend,
            gaps: gaps.iter().map(ToString::to_string).collect(),
            workspace: context.workspace.to_string(),
            profile: resolved.profile.as_ref().map(|profile| profile.name.clone()),
            base: resolved.base().name(),
            private_layer: plan.writes.layer.is_some(),
            files: policy_files(layers),
            trust,
            fs: paths(resolved, &plan)?,
            domains: network::domains(resolved),
            local_ports: network::ports(&agent_network.local_ports),
            ports: network::ports(&agent_network.ports),
            publish: network::published_ports(&agent_network),
            routes: RouteSummary::of_agent(resolved),
            hosts: network::pinned_hosts(&agent_network),
            env: variables(resolved).into_iter().chain(network_variables(resolved)?).collect(),
            resources: policy.resources(),
            secrets: secrets(policy),
            tools: policy.tools.iter().map(|(name, tool)| ToolSummary::new(name, tool)).collect(),
            options: options(resolved)?,
            warnings: [warnings, policy.warnings(context)].concat(),
            unenforced: [],
        })
    }
}

fn policy_files(layers: &Layers) -> Vec<String> {
    let project_files = layers.project.iter().flat_map(|project| project.loaded.files.iter().rev());
    layers.user.files.iter().rev().chain(project_files).map(|file| file.path.to_string()).collect()
}

/// The variables that `network` sets.
fn network_variables(resolved: &ResolvedPolicy<'_>) -> Result<Vec<VariableSummary>, Error> {
    let (mut env, mut variables) = (resolved.network_variables()?, Vec::new());
    for Sourced { value, source } in &resolved.policy.network.database_env {
        let passed = env.remove(&OsString::from(&value.name)).is_some();
        variables.push(VariableSummary { name: value.name.clone(), passed, from: source.into() });
    }
    let source = Source::new(Layer::BuiltIn, "network.routes");
    variables.extend(env.into_keys().map(|name| VariableSummary {
        name: name.to_string_lossy().into_owned(),
        passed: true,
        from: (&source).into(),
    }));
    Ok(variables)
}

fn variables(resolved: &ResolvedPolicy<'_>) -> Vec<VariableSummary> {
    let command: Vec<OsString> = resolved.profile.iter().map(|profile| profile.name.clone().into()).collect();
    let argv = resolved.agent_argv(command);
    let env = resolved.agent_env(&argv);
    let mut variables = Vec::new();
    for Sourced { value: rule, source } in &resolved.env_rules(&argv) {
        let passed = matches!(rule, EnvRule::Set(..)) || env.keys().any(|name| rule.passes(name));
        // The built-in base has many rules, so only those that pass a variable are listed.
        if passed || source.layer != Layer::BuiltIn {
            variables.push(VariableSummary { name: rule.name().to_owned(), passed, from: source.into() });
        }
    }
    variables
        .dedup_by(|later, earlier| later.name == earlier.name && later.from.source == earlier.from.source);
    variables
}
