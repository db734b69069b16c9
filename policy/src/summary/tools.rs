//! The tools of a session.

use std::collections::BTreeMap;

use airlock_proxy::Mode;
use serde::Serialize;

use super::network::{PortSummary, ports};
use super::paths::FsRule;
use super::routes::RouteSummary;
use super::source::RuleSource;
use crate::language::{Tool, value_or_default};
use crate::spec::ArgumentPattern;

/// One tool, with its own rules.
#[derive(Serialize)]
pub struct ToolSummary {
    /// The tool's name.
    pub name: String,
    description: String,
    /// The program and its first arguments.
    pub command: Vec<String>,
    /// The name of a secret, for each variable that holds one.
    pub secrets: BTreeMap<String, String>,
    /// The path rules.
    pub fs: Vec<FsRule>,
    /// The allowed hosts.
    pub domains: Vec<String>,
    /// The reachable ports of the host's loopback.
    pub local_ports: Vec<PortSummary>,
    /// The ports to which the allowed hosts are limited.
    pub ports: Vec<PortSummary>,
    /// The routes.
    pub routes: Vec<RouteSummary>,
    /// The network mode.
    pub mode: Mode,
    /// The allowed arguments. `None` allows all that are not denied.
    pub allow: Option<Vec<ArgumentPattern>>,
    /// The denied arguments.
    pub deny: Vec<ArgumentPattern>,
    timeout_seconds: f64,
    /// Where the tool is declared.
    #[serde(flatten)]
    pub from: RuleSource,
}

impl ToolSummary {
    pub(super) fn new(name: &str, tool: &Tool) -> Self {
        Self {
            name: name.to_owned(),
            description: tool.description.clone(),
            command: tool.command.iter().map(|arg| arg.to_string_lossy().into_owned()).collect(),
            secrets: tool.secret_names(),
            fs: tool.fs.iter().map(FsRule::from).collect(),
            domains: tool.network.domains.iter().map(|domain| domain.value.to_string()).collect(),
            local_ports: ports(&tool.network.local_ports),
            ports: ports(&tool.network.ports),
            routes: RouteSummary::of_network(&tool.network),
            mode: value_or_default(&tool.network.mode),
            allow: tool.arguments.allow.clone(),
            deny: tool.arguments.deny.clone(),
            timeout_seconds: tool.timeout.as_secs_f64(),
            from: (&tool.source).into(),
        }
    }
}
