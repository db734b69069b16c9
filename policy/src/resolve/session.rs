//! Assembles the specification of a session, with its command, tools and secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use airlock_base::paths::real_path;
use airlock_base::{IoError, Secret, shell_quote};
use airlock_sandbox::{Access, Layer};

use super::resolved_policy::ResolvedPolicy;
use crate::context::{LaunchContext, LauncherProcess};
use crate::language::{PolicyError, SecretRule, SecretSource, Sourced, Tool, value_or_default};
use crate::spec::{
    GIT_SSH_TOOL, IsolationSpec, NotifySpec, ResumeSpec, SandboxSpec, SecretSpec, SessionLifetime,
    SessionSpec, SourceSpec, ToolSpec,
};
use crate::{Error, accepted_gaps};

impl ResolvedPolicy<'_> {
    /// Builds the specification of a session that runs `argv`, and creates the folders that the session needs. The
    /// caller sets the name, the timeout, the lifetime and the reload state.
    pub fn session_spec(&self, argv: Vec<OsString>, process: LauncherProcess) -> Result<SessionSpec, Error> {
        self.check_workspace()?;
        let mut secrets = self.secret_specs()?;
        let mut network = self.proxy_rules()?;
        let stored = self.stored_secrets(self.context, &mut network, |_| false)?;
        secrets.extend(stored.into_iter().filter_map(|(name, spec)| Some((name, spec?))));
        let egress = self.egress(None)?;
        let java_stores = self.java_stores(&egress, &network);
        self.create_missing_folders()?;
        let argv = self.agent_argv(argv);
        let (fs, agent_state) = self.agent_files()?;
        let mut env = self.network_variables()?;
        env.extend(self.agent_env(&argv));
        Ok(SessionSpec {
            name: None,
            sandbox: SandboxSpec {
                argv,
                env,
                fs,
                held_scan: self.held_scan(),
                network,
                egress,
                java_stores,
                timeout: None,
                allows_debugging: self.policy.allows_debugging(),
            },
            isolation: self.isolation_spec()?,
            workspace: self.context.workspace.clone(),
            cwd: self.context.cwd.clone(),
            inherited: process.inherited,
            program: process.program,
            tools: self.tool_specs()?,
            secrets,
            agent_state,
            browser: self.browser_spec(),
            signing: self.signing_spec(),
            has_containers: self.has_containers(),
            trace: value_or_default(&self.policy.trace),
            lifetime: SessionLifetime::EndsWithLauncher,
            is_recorded: value_or_default(&self.policy.audit),
            journal: self.policy.undo.retention(),
            history: self.policy.history.retention(),
            notify: self.notify_spec(),
            is_agent: self.profile.is_some(),
            resume: None,
            reload_state: Vec::new(),
        })
    }

    fn notify_spec(&self) -> Option<NotifySpec> {
        let command = self.policy.notify.as_ref().filter(|command| !command.value.words().is_empty())?;
        Some(NotifySpec { command: command.value.clone(), env: self.context.variables_as_secrets() })
    }

    /// The agent's variables that `network` sets: for databases, for registries, and for SSH remotes.
    pub(crate) fn network_variables(&self) -> Result<BTreeMap<OsString, OsString>, IoError> {
        let mut env = self.database_variables()?;
        env.extend(self.registry_variables().into_iter().chain(self.git_ssh_variables()));
        Ok(env)
    }

    /// The command as it is started: with the agent's actual program, and the arguments that its profile adds.
    pub(crate) fn agent_argv(&self, mut argv: Vec<OsString>) -> Vec<OsString> {
        let (Some(profile), Some(command)) = (&self.profile, argv.first_mut()) else { return argv };
        if !profile.is_agent_command(command) {
            return argv;
        }
        if *command == *profile.name
            && let Some(program) = profile.preferred_program(self.context)
        {
            *command = program.into();
        }
        if let Some(flag) = &profile.skip_flag
            && value_or_default(&self.policy.skip_permissions)
            && !profile.has_skip_flag(&argv)
        {
            argv.insert(1, flag.into());
        }
        // The profile's `args` turn off the agent's own sandbox, which must stay on if Airlock provides none.
        if !self.is_unsandboxed() {
            argv.splice(1..1, profile.args.iter().map(OsString::from));
        }
        argv
    }

    /// `command` changed so that it resumes a conversation, whose id must follow. `None` if it is not an agent's.
    pub fn resume_command(&self, command: &[OsString]) -> Option<Vec<OsString>> {
        let profile = self
            .profile
            .as_ref()
            .filter(|profile| command.first().is_some_and(|it| profile.is_agent_command(it)))?;
        Some(profile.resume.as_ref()?.command(command))
    }

    /// How the agent's own resume command is found and replaced. `options` are those of `airlock run`.
    pub fn resume_spec(&self, options: &[String], command: &[OsString]) -> Option<ResumeSpec> {
        let resuming = self.resume_command(command)?;
        let words =
            options.iter().cloned().chain(resuming.iter().map(|word| word.to_string_lossy().into_owned()));
        let profile = self.profile.as_ref()?;
        Some(ResumeSpec {
            program: profile.programs.first().unwrap_or(&profile.name).clone(),
            flag: profile.resume.as_ref()?.flag.clone(),
            replacement: format!(
                "airlock run {}",
                Vec::from_iter(words.map(|word| shell_quote(&word))).join(" ")
            ),
        })
    }

    pub(crate) fn isolation_spec(&self) -> Result<IsolationSpec, Error> {
        let accepted_gaps = match self.context.confinement {
            // The wing's owner has accepted gaps only for their own sessions, and not for a member's.
            Some(_) => BTreeSet::new(),
            None => accepted_gaps::read(&self.context.state)?,
        };
        Ok(IsolationSpec {
            backend: value_or_default(&self.policy.backend),
            accepts_all_gaps: value_or_default(&self.policy.accept_gaps),
            accepted_gaps,
            resources: self.policy.resources(),
        })
    }

    /// Rejects a workspace that a sandbox could not use, or that would expose the whole home folder.
    pub fn check_workspace(&self) -> Result<(), Error> {
        if self.is_unsandboxed() {
            return Ok(());
        }
        let LaunchContext { workspace, home, state, .. } = self.context;
        if home.starts_with(&state.path) || workspace.starts_with(&state.path) {
            let message = "the state directory is hidden from every sandbox, so it cannot hold your home \
                           folder or the workspace; set AIRLOCK_DIR to a folder of its own";
            return Err(PolicyError::at(&state.path, message).into());
        }
        if !home.starts_with(workspace) {
            return Ok(());
        }
        // A session that can write the home folder can change the shell's start-up files. So only a command-line flag
        // may make the home folder writable.
        for rule in &self.policy.fs {
            if rule.source.layer == Layer::Flag
                && rule.access == Access::ReadWrite
                && rule.pattern.is_none()
                && real_path(&rule.path)? == *workspace
            {
                return Ok(());
            }
        }
        let message = format!(
            "this workspace would make your whole home folder writable; \
             start from a project's folder, or pass --allow-write {workspace}"
        );
        Err(PolicyError::at(workspace, message).into())
    }

    /// The policy's secrets and the agent's API keys, by name.
    fn secret_specs(&self) -> Result<BTreeMap<String, SecretSpec>, PolicyError> {
        let mut secrets = BTreeMap::new();
        for (name, rule) in &self.policy.secrets {
            secrets.insert(name.clone(), secret_spec(name, rule, self.context)?);
        }
        secrets.extend(self.agent_keys.iter().map(|key| (key.secret_name(), key.secret_spec())));
        Ok(secrets)
    }

    pub(crate) fn tool_specs(&self) -> Result<BTreeMap<String, ToolSpec>, Error> {
        let mut specs = BTreeMap::new();
        if let Some(tool) = self.git_ssh_tool()? {
            specs
                .insert(GIT_SSH_TOOL.to_owned(), ToolSpec { has_raw_output: true, ..self.tool_spec(&tool)? });
        }
        for (name, tool) in &self.policy.tools {
            specs.insert(name.clone(), self.tool_spec(tool)?);
        }
        Ok(specs)
    }

    fn tool_spec(&self, tool: &Tool) -> Result<ToolSpec, Error> {
        let network = tool.network.proxy_rules()?;
        let egress = self.egress(Some(&tool.network))?;
        Ok(ToolSpec {
            description: tool.description.clone(),
            arguments: tool.arguments.clone(),
            has_state: tool.has_state(),
            has_raw_output: false,
            secret_env: tool.secret_names(),
            sandbox: SandboxSpec {
                argv: tool.command.clone(),
                env: self.tool_env(tool),
                fs: self.tool_files(tool)?,
                held_scan: self
                    .held_scan()
                    .filter(|_| tool.fs.iter().any(|rule| rule.access == Access::ReadWrite)),
                java_stores: self.java_stores(&egress, &network),
                network,
                egress,
                timeout: Some(tool.timeout),
                allows_debugging: false,
            },
        })
    }
}

/// Builds the specification of the secret `name`, with the variables that it needs from `context`.
pub fn secret_spec(
    name: &str,
    secret: &Sourced<SecretRule>,
    context: &LaunchContext,
) -> Result<SecretSpec, PolicyError> {
    let rule = &secret.value;
    let source = match &rule.from {
        SecretSource::Env(variable) => {
            let Some(value) = context.variable(variable) else {
                let message = format!(
                    "the secret {name} is read from ${variable}, which is empty or not set; export it"
                );
                return Err(PolicyError::at(&secret.source, message));
            };
            SourceSpec::Value(Secret::new(value.as_bytes()))
        }
        SecretSource::File(path) => SourceSpec::File(path.clone()),
        SecretSource::Command(argv) => {
            SourceSpec::Command { argv: argv.clone(), env: context.variables_as_secrets() }
        }
    };
    Ok(SecretSpec {
        location: secret.source.to_string(),
        source,
        fields: rule.fields.clone(),
        timeout: rule.timeout,
        refresh: rule.refresh.clone(),
    })
}
