//! Makes the request for a session, with its secrets.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use airlock_base::Secret;
use airlock_base::paths::real_path;
use airlock_sandbox::{Access, Layer};

use super::{Blueprint, agent_keys, git_env};
use crate::Error;
use crate::language::{Policy, PolicyError, SecretRule, SecretSource, Sourced, Tool, value_of};
use crate::setting::{Process, Setting};
use crate::spec::{BoundarySpec, SandboxSpec, SecretSpec, SessionSpec, SourceSpec, Tie, ToolSpec};
use crate::trust::accepted_gaps;

impl Blueprint<'_> {
    /// The session has no name, timeout or origin yet, and is tied to its launcher.
    pub fn session(&self, argv: Vec<OsString>, process: Process) -> Result<SessionSpec, Error> {
        let Self { policy, setting, .. } = self;
        self.check()?;
        let secrets =
            policy.secrets.iter().map(|(name, from)| Ok((name.clone(), secret_spec(name, from, setting)?)));
        let keys = self.keys.iter().map(|key| Ok((key.secret_name(), key.secret())));
        let secrets = secrets.chain(keys).collect::<Result<_, PolicyError>>()?;
        let network = self.rules()?;
        let (egress, java_stores) = self.egress(None, &network)?;
        self.create_folders()?;
        let (argv, (fs, agent_state)) = (self.argv(argv), self.agent_files()?);
        Ok(SessionSpec {
            name: None,
            sandbox: SandboxSpec {
                env: self.env(&argv),
                argv,
                fs,
                network,
                egress,
                java_stores,
                timeout: None,
            },
            boundary: self.boundary()?,
            workspace: setting.workspace.clone(),
            cwd: setting.cwd.clone(),
            inherited: process.inherited,
            program: process.program,
            tools: self.tools()?,
            secrets,
            agent_state,
            quiet_hosts: self.profile.iter().flat_map(|profile| profile.quiet.clone()).collect(),
            trace: value_of(&policy.trace),
            tie: Tie::Launcher,
            is_recorded: value_of(&policy.audit),
            origin: Vec::new(),
        })
    }

    pub fn boundary(&self) -> Result<BoundarySpec, Error> {
        Ok(BoundarySpec {
            backend: value_of(&self.policy.backend),
            accepts_all: value_of(&self.policy.accept_gaps),
            // The host user has accepted them for sessions of their own.
            accepted: if self.setting.confinement.is_some() {
                Default::default()
            } else {
                accepted_gaps::read(&self.setting.state)?
            },
            resources: self.policy.resources(),
        })
    }

    /// Whether a session may run with this policy at all.
    pub fn check(&self) -> Result<(), Error> {
        if self.is_unsandboxed() { Ok(()) } else { check_workspace(self.policy, self.setting) }
    }

    pub fn tools(&self) -> Result<BTreeMap<String, ToolSpec>, Error> {
        self.policy.tools.iter().map(|(name, tool)| Ok((name.clone(), self.tool(tool)?))).collect()
    }

    fn tool(&self, tool: &Tool) -> Result<ToolSpec, Error> {
        let mut env = self.tool_env();
        git_env::add(self, &mut env);
        env.extend(tool.env.iter().map(|(name, value)| (name.into(), value.clone())));
        env.extend(agent_keys::stand_ins(&tool.network));
        let network = tool.network.rules()?;
        let (egress, java_stores) = self.egress(Some(&tool.network), &network)?;
        Ok(ToolSpec {
            description: tool.description.clone(),
            arguments: tool.arguments.clone(),
            has_state: tool.has_state(),
            sandbox: SandboxSpec {
                argv: tool.command.clone(),
                env,
                fs: self.tool_files(tool)?,
                network,
                egress,
                java_stores,
                timeout: Some(tool.timeout),
            },
            secret_env: tool
                .secret_env
                .iter()
                .map(|(variable, secret)| (variable.clone(), secret.value.clone()))
                .collect(),
        })
    }
}

/// With the home folder writable, a session could change the shell's start-up files.
fn check_workspace(policy: &Policy, setting: &Setting) -> Result<(), Error> {
    let workspace = &setting.workspace;
    if setting.home.starts_with(&setting.state.path) || workspace.starts_with(&setting.state.path) {
        let problem = "the state directory is hidden from every sandbox, so it cannot hold your home folder or the workspace; set AIRLOCK_DIR to a folder of its own";
        return Err(PolicyError::at(&setting.state.path, problem).into());
    }
    if !setting.home.starts_with(workspace) {
        return Ok(());
    }
    for rule in
        policy.fs.iter().filter(|rule| rule.source.layer == Layer::Flag && rule.access == Access::ReadWrite)
    {
        if real_path(&rule.path)? == *workspace {
            return Ok(());
        }
    }
    let problem = format!(
        "this workspace would make your whole home folder writable; start from a project's folder, or pass --allow-write {workspace}"
    );
    Err(PolicyError::at(workspace, problem).into())
}

pub fn secret_spec(
    name: &str,
    Sourced { value: rule, source: place }: &Sourced<SecretRule>,
    setting: &Setting,
) -> Result<SecretSpec, PolicyError> {
    let source = match &rule.from {
        SecretSource::Env(variable) => {
            let unset = || {
                PolicyError::at(
                    place,
                    format_args!(
                        "the secret {name} is read from ${variable}, which is empty or not set; export it"
                    ),
                )
            };
            SourceSpec::Value(Secret::new(setting.variable(variable).ok_or_else(unset)?.as_bytes()))
        }
        SecretSource::File(path) => SourceSpec::File(path.clone()),
        SecretSource::Command(argv) => SourceSpec::Command {
            argv: argv.clone(),
            env: setting
                .env
                .iter()
                .map(|(name, value)| (name.clone(), Secret::new(value.as_bytes())))
                .collect(),
        },
    };
    Ok(SecretSpec {
        place: place.to_string(),
        source,
        fields: rule.fields.clone(),
        timeout: rule.timeout,
        refresh: rule.refresh.clone(),
    })
}
