//! The command-line flags that add to a policy. They are its strongest layer.

use std::ffi::OsString;

use airlock_proxy::{HostPattern, Mode};
use airlock_sandbox::{Access, Backend, Layer, PathRule, Source};
use clap::Args;
use serde::{Deserialize, Serialize};

use super::file::BACKENDS;
use super::network::{parse_domain, parse_mode, parse_publish};
use super::values::parse_port;
use super::{EnvRule, Policy, PolicyError, Sourced};
use crate::setting::Setting;

#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[command(next_help_heading = "Policy")]
pub struct PolicyFlags {
    /// Use this policy file in place of the project's
    #[arg(long, value_name = "FILE")]
    pub policy: Option<OsString>,
    /// Use this agent's profile, or `none`, whatever the command is called
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// Let the sandbox read this path
    #[arg(long, value_name = "PATH")]
    pub allow_read: Vec<OsString>,
    /// Let the sandbox read and write this path
    #[arg(long, value_name = "PATH")]
    pub allow_write: Vec<OsString>,
    /// Hide this path
    #[arg(long, value_name = "PATH")]
    pub deny: Vec<OsString>,
    /// Pass on this variable, or set it
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// Allow this host: a name, *.name, an address or a range
    #[arg(long, value_name = "HOST", value_parser = parse_domain)]
    pub allow_domain: Vec<HostPattern>,
    /// Open this port of the host's loopback inside the sandbox
    #[arg(long, value_name = "PORT", value_parser = parse_port)]
    pub local_port: Vec<u16>,
    /// Make a server inside reachable on the host's loopback
    #[arg(long, value_name = "[HOSTPORT:]PORT", value_parser = parse_publish)]
    publish: Vec<(u16, u16)>,
    /// What becomes of a host that no rule allows: enforce, observe or ask
    #[arg(long, value_name = "MODE", value_parser = parse_mode)]
    network_mode: Option<Mode>,
    /// Let the sandbox use your ssh-agent, still not your key files
    #[arg(long)]
    pub ssh_agent: bool,
    /// What enforces the policy; auto is the strongest that works here
    #[arg(long, value_name = "BACKEND", value_parser = BACKENDS)]
    sandbox: Option<String>,
    /// Enforce nothing, as this machine is itself the boundary; supervision and the log stay
    #[arg(long, alias = "unsandboxed", conflicts_with = "sandbox")]
    #[serde(default)]
    no_sandbox: bool,
    /// Run even though the backend cannot enforce all of the policy
    #[arg(long)]
    #[serde(default)]
    accept_gaps: bool,
}

impl PolicyFlags {
    /// Only `--policy`.
    pub fn naming(policy: Option<OsString>) -> Self {
        Self { policy, ..Self::default() }
    }

    /// Only `--no-sandbox`, or no flag at all.
    pub fn unsandboxed(no_sandbox: bool) -> Self {
        Self { no_sandbox, ..Self::default() }
    }

    pub(super) fn to_policy(&self, setting: &Setting) -> Result<Policy, PolicyError> {
        let source = |flag: &str| Source::new(Layer::Flag, flag);
        let mut policy = Policy::default();
        for (flag, access, paths) in [
            ("--allow-read", Access::ReadOnly, &self.allow_read),
            ("--allow-write", Access::ReadWrite, &self.allow_write),
            ("--deny", Access::Deny, &self.deny),
        ] {
            for written in paths {
                let path = setting
                    .path(written.as_ref(), &setting.cwd)
                    .map_err(|problem| PolicyError::at(flag, problem))?;
                policy.fs.push(PathRule { path, access, source: source(flag) });
            }
        }
        for text in &self.env {
            let value = EnvRule::pass_or_set(text).map_err(|problem| PolicyError::at("--env", problem))?;
            policy.env.push(Sourced { value, source: source("--env") });
        }
        let network = &mut policy.network;
        network.domains.extend(
            self.allow_domain
                .iter()
                .map(|host| Sourced { value: host.clone(), source: source("--allow-domain") }),
        );
        network.local_ports.extend(
            self.local_port.iter().map(|port| Sourced { value: *port, source: source("--local-port") }),
        );
        network
            .published
            .extend(self.publish.iter().map(|ports| Sourced { value: *ports, source: source("--publish") }));
        network.mode = self.network_mode.map(|value| Sourced { value, source: source("--network-mode") });
        let named = self
            .sandbox
            .as_deref()
            .map(|name| Sourced { value: Backend::named(name), source: source("--sandbox") });
        policy.backend = named.or(self
            .no_sandbox
            .then(|| Sourced { value: Some(Backend::None), source: source("--no-sandbox") }));
        policy.accept_gaps =
            self.accept_gaps.then(|| Sourced { value: true, source: source("--accept-gaps") });
        policy.ssh_agent = self.ssh_agent.then(|| Sourced { value: true, source: source("--ssh-agent") });
        Ok(policy)
    }
}
