//! The command-line flags that add to a policy. They are its strongest layer.

use std::ffi::OsString;
use std::path::PathBuf;

use airlock_proxy::HostPattern;
use airlock_sandbox::{Access, Layer, PathRule, Source};
use clap::Args;

use super::environment::EnvRule;
use super::network::parse_domain;
use super::values::parse_port;
use super::{Policy, PolicyError, Setting};

#[derive(Args, Default)]
#[command(next_help_heading = "Policy")]
pub struct PolicyFlags {
    /// Apply this policy file
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Let the sandbox read this path
    #[arg(long, value_name = "PATH")]
    pub allow_read: Vec<PathBuf>,
    /// Let the sandbox read and write this path
    #[arg(long, value_name = "PATH")]
    pub allow_write: Vec<PathBuf>,
    /// Hide this path
    #[arg(long, value_name = "PATH")]
    pub deny: Vec<PathBuf>,
    /// Pass on this variable, or set it
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// Allow this host: a name, *.name, an address or a range
    #[arg(long, value_name = "HOST", value_parser = parse_domain)]
    pub allow_domain: Vec<HostPattern>,
    /// Open this port of the host's loopback inside the sandbox
    #[arg(long, value_name = "PORT", value_parser = parse_port)]
    pub local_port: Vec<u16>,
}

impl PolicyFlags {
    pub(super) fn to_policy(&self, setting: &Setting) -> Result<Policy, PolicyError> {
        let mut policy = Policy::default();
        for (flag, access, paths) in [
            ("--allow-read", Access::ReadOnly, &self.allow_read),
            ("--allow-write", Access::ReadWrite, &self.allow_write),
            ("--deny", Access::Deny, &self.deny),
        ] {
            for written in paths {
                let path =
                    setting.path(written, &setting.cwd).map_err(|problem| PolicyError::at(flag, problem))?;
                policy.fs.push(PathRule {
                    path,
                    access,
                    source: Source { layer: Layer::Flag, place: flag.to_owned() },
                });
            }
        }
        let env = self
            .env
            .iter()
            .map(|text| EnvRule::pass_or_set(text).map_err(|problem| PolicyError::at("--env", problem)));
        policy.env = env.collect::<Result<_, _>>()?;
        policy.network.allowed.clone_from(&self.allow_domain);
        policy.network.local_ports.extend(&self.local_port);
        Ok(policy)
    }
}
