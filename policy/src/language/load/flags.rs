//! The command-line flags that add to a policy. They are its strongest layer.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use airlock_base::AbsPath;
use airlock_proxy::{HostPattern, Mode, PublishedPort};
use airlock_sandbox::{Access, Backend, Layer, PathRule, Source};
use clap::Args;
use serde::{Deserialize, Serialize};

use crate::context::LaunchContext;
use crate::language::model::env_rule::EnvRule;
use crate::language::model::network::Network;
use crate::language::model::policy::Policy;
use crate::language::model::sourced::Sourced;
use crate::language::syntax::error::PolicyError;
use crate::language::syntax::values::{BACKENDS, parse_domain, parse_mode, parse_port, parse_publish_option};
use crate::spec::Grant;

// Clap would print a doc comment as the description of each command that includes these flags.
#[expect(missing_docs)]
#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[command(next_help_heading = "Policy")]
pub struct PolicyFlags {
    /// Use this policy file instead of the project's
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
    /// Pass this variable into the sandbox, or set it
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<OsString>,
    /// Allow this host: a name, *.name, an address or a range
    #[arg(long, value_name = "HOST", value_parser = parse_domain)]
    pub allow_domain: Vec<HostPattern>,
    /// Let the sandbox reach this port of the host's loopback
    #[arg(long, value_name = "PORT", value_parser = parse_port)]
    pub local_port: Vec<u16>,
    /// Make a server in the sandbox reachable on the host's loopback; auto:PORT takes a free port
    #[arg(long, value_name = "[HOSTPORT:]PORT", value_parser = parse_publish_option)]
    publish: Vec<PublishedPort>,
    /// What happens to a host that no rule allows: enforce, observe or ask
    #[arg(long, value_name = "MODE", value_parser = parse_mode)]
    network_mode: Option<Mode>,
    /// Let the sandbox use your ssh-agent; your key files stay hidden
    #[arg(long)]
    pub ssh_agent: bool,
    /// Give the session a Docker engine of its own; this exposes more of the kernel
    #[arg(long)]
    #[serde(default)]
    containers: bool,
    /// Let the session compute on your GPUs; this exposes their drivers
    #[arg(long)]
    #[serde(default)]
    gpu: bool,
    /// The backend that enforces the policy; auto is the strongest that works here
    #[arg(long, value_name = "BACKEND", value_parser = BACKENDS)]
    sandbox: Option<String>,
    /// Enforce nothing, for a machine that is itself isolated; the session is still supervised and logged
    #[arg(long, alias = "unsandboxed", conflicts_with = "sandbox")]
    #[serde(default)]
    no_sandbox: bool,
    /// Run even though the backend cannot enforce all of the policy
    #[arg(long)]
    #[serde(default)]
    accept_gaps: bool,
    /// The paths that an operator has granted. They have no flag, because they show fewer secrets than a flag does.
    #[arg(skip)]
    #[serde(default)]
    granted_paths: Vec<PathRule>,
}

impl PolicyFlags {
    /// Flags in which only `--policy` is set, or nothing if `policy` is `None`.
    pub fn with_policy(policy: Option<OsString>) -> Self {
        Self { policy, ..Self::default() }
    }

    /// Flags in which only `--no-sandbox` is set, or nothing if `no_sandbox` is false.
    pub fn unsandboxed(no_sandbox: bool) -> Self {
        Self { no_sandbox, ..Self::default() }
    }

    /// Adds `grant`, so that a launch with these flags has it.
    pub fn add(&mut self, grant: &Grant) {
        fn add_once<T: PartialEq>(values: &mut Vec<T>, value: T) {
            values.retain(|old| *old != value);
            values.push(value);
        }
        match *grant {
            Grant::Host(ref host) => add_once(&mut self.allow_domain, host.clone()),
            Grant::Read(ref path) | Grant::Write(ref path) => {
                self.granted_paths.retain(|old| old.path != *path);
                self.granted_paths.extend(grant.path_rule());
            }
            Grant::LocalPort(port) => add_once(&mut self.local_port, port),
            Grant::Publish(port) => {
                self.publish.retain(|old| old.key() != port.key());
                self.publish.push(port);
            }
        }
    }

    /// Prepares the flags for a launch in another checkout than the one at `top`, in which `cwd` is. A relative path
    /// within the checkout then leads into the other one. Any other, and that of `--policy`, keeps its meaning.
    ///
    /// `missing_folders` leads from the new current directory to the one that corresponds to `cwd`.
    pub fn move_to_other_checkout(&mut self, cwd: &AbsPath, top: &AbsPath, missing_folders: &Path) {
        if let Some(path) = &mut self.policy {
            *path = cwd.join(&*path).as_os_str().to_owned();
        }
        for path in self.allow_read.iter_mut().chain(&mut self.allow_write).chain(&mut self.deny) {
            let bytes = path.as_encoded_bytes();
            let matches_at_any_depth =
                !bytes.contains(&b'/') && bytes.iter().any(|byte| b"*?".contains(byte));
            if matches!(bytes.first(), None | Some(b'/' | b'~')) || matches_at_any_depth {
                continue;
            }
            let levels_up = Path::new(path).iter().filter(|name| *name == "..").count();
            let start =
                if levels_up > cwd.relative_to(top).iter().count() { &**cwd } else { missing_folders };
            let escaped = start.to_str().map(|text| text.replace('*', r"\*").replace('?', r"\?"));
            *path = escaped.map_or_else(|| start.to_owned(), PathBuf::from).join(&*path).into();
        }
    }

    /// The flags as a command line has them. A variable's value is left out, because it may be a secret.
    pub fn to_arguments(&self) -> Vec<String> {
        fn texts<'a>(values: impl IntoIterator<Item = &'a OsString>) -> Vec<String> {
            values.into_iter().map(|value| value.to_string_lossy().into_owned()).collect()
        }
        // There is no `..` in this pattern, so a new flag does not compile until it is handled.
        let Self {
            policy,
            profile,
            allow_read,
            allow_write,
            deny,
            env,
            allow_domain,
            local_port,
            publish,
            network_mode,
            ssh_agent,
            containers,
            gpu,
            sandbox,
            no_sandbox,
            accept_gaps,
            granted_paths: _,
        } = self;
        let name = |text: String| text.split('=').next().unwrap_or_default().to_owned();
        let with_values: [(&str, Vec<String>); 11] = [
            ("--policy", texts(policy)),
            ("--profile", Vec::from_iter(profile.clone())),
            ("--allow-read", texts(allow_read)),
            ("--allow-write", texts(allow_write)),
            ("--deny", texts(deny)),
            ("--env", texts(env).into_iter().map(name).collect()),
            ("--allow-domain", allow_domain.iter().map(ToString::to_string).collect()),
            ("--local-port", local_port.iter().map(ToString::to_string).collect()),
            ("--publish", publish.iter().map(ToString::to_string).collect()),
            ("--network-mode", network_mode.iter().map(|mode| mode.name().to_owned()).collect()),
            ("--sandbox", Vec::from_iter(sandbox.clone())),
        ];
        let mut arguments = Vec::new();
        for (flag, values) in with_values {
            arguments.extend(values.into_iter().flat_map(|value| [flag.to_owned(), value]));
        }
        let switches = [
            ("--ssh-agent", ssh_agent),
            ("--containers", containers),
            ("--gpu", gpu),
            ("--no-sandbox", no_sandbox),
            ("--accept-gaps", accept_gaps),
        ];
        arguments
            .extend(switches.into_iter().filter(|(_, is_set)| **is_set).map(|(flag, _)| flag.to_owned()));
        arguments
    }

    pub(super) fn to_policy(&self, context: &LaunchContext) -> Result<Policy, PolicyError> {
        Ok(Policy {
            fs: self.path_rules(context)?,
            env: self.env_rules()?,
            network: Network {
                domains: all_from_flag("--allow-domain", &self.allow_domain),
                local_ports: all_from_flag("--local-port", &self.local_port),
                published: all_from_flag("--publish", &self.publish),
                mode: self.network_mode.map(|mode| from_flag("--network-mode", mode)),
                ..Network::default()
            },
            backend: match &self.sandbox {
                Some(name) => Some(from_flag("--sandbox", Backend::from_name(name))),
                None => self.no_sandbox.then(|| from_flag("--no-sandbox", Some(Backend::None))),
            },
            accept_gaps: self.accept_gaps.then(|| from_flag("--accept-gaps", true)),
            ssh_agent: self.ssh_agent.then(|| from_flag("--ssh-agent", true)),
            containers: self.containers.then(|| from_flag("--containers", true)),
            gpu: self.gpu.then(|| from_flag("--gpu", true)),
            ..Policy::default()
        })
    }

    fn path_rules(&self, context: &LaunchContext) -> Result<Vec<PathRule>, PolicyError> {
        let mut rules = Vec::new();
        for (flag, access, paths) in [
            ("--allow-read", Access::ReadOnly, &self.allow_read),
            ("--allow-write", Access::ReadWrite, &self.allow_write),
            ("--deny", Access::Deny, &self.deny),
        ] {
            for path in paths {
                let source = Source::new(Layer::Flag, flag);
                let rule = match path.to_str() {
                    Some(text) => context.path_rule(access, text, &context.cwd, source),
                    None => context
                        .expand_path(path.as_ref(), &context.cwd)
                        .map(|path| PathRule::new(access, path, source)),
                };
                rules.push(rule.map_err(|error| PolicyError::at(flag, error))?);
            }
        }
        // Of two rules for one path the stricter would win, but a grant is the later decision.
        let is_granted = |path: &AbsPath| self.granted_paths.iter().any(|granted| granted.path == *path);
        rules.retain(|rule| rule.pattern.is_some() || !is_granted(&rule.path));
        rules.extend_from_slice(&self.granted_paths);
        Ok(rules)
    }

    fn env_rules(&self) -> Result<Vec<Sourced<EnvRule>>, PolicyError> {
        let mut rules = Vec::new();
        for text in &self.env {
            let rule = EnvRule::parse_flag(text).map_err(|error| PolicyError::at("--env", error))?;
            rules.push(from_flag("--env", rule));
        }
        Ok(rules)
    }
}

fn from_flag<T>(flag: &str, value: T) -> Sourced<T> {
    Sourced { value, source: Source::new(Layer::Flag, flag) }
}

fn all_from_flag<T: Clone>(flag: &str, values: &[T]) -> Vec<Sourced<T>> {
    values.iter().map(|value| from_flag(flag, value.clone())).collect()
}
