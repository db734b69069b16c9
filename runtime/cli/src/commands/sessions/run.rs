//! `airlock run`: resolves the policy, and passes the resulting session to the launcher.

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use airlock_actors::status;
use airlock_base::Context;
use airlock_base::output::print_notice;
use airlock_base::paths::current_dir;
use airlock_control::client::PendingConnection;
use airlock_control::launch::LaunchRequest;
use airlock_policy::context::{LaunchContext, LauncherProcess};
use airlock_policy::language::{Layers, Policy, PolicyError, PolicyFlags, parse_duration, value_or_default};
use airlock_policy::profile::Profiles;
use airlock_policy::resolve::ResolvedPolicy;
use airlock_policy::spec::{SessionLifetime, SessionName};
use airlock_policy::trust;
use clap::Args;

use super::ssh::{Interaction, SshArgs, SshTarget};
use super::{hidden_files_notice, login_question};
use crate::commands::changes::print_exit_report;
use crate::error::Error;
use crate::launcher::Launcher;

/// A daemon that `run` has started exits after this long without sessions.
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// Overrides [`DEFAULT_IDLE_TIMEOUT`].
const IDLE_TIMEOUT_VARIABLE: &str = "AIRLOCK_IDLE_EXIT";

#[derive(Args)]
pub struct RunArgs {
    /// Name the session, so that other commands can use the name instead of its id
    #[arg(long)]
    name: Option<SessionName>,
    /// End the session after this long, such as 90, 90s, 1m30s or 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Start the session in the background, and print its id
    #[arg(short, long)]
    detach: bool,
    /// Keep the session running when this terminal closes (see `airlock attach`)
    #[arg(long, overrides_with = "keep")]
    keep: bool,
    /// Behave as if started in this directory
    #[arg(short = 'C', long, value_name = "DIR")]
    cwd: Option<OsString>,
    #[command(flatten)]
    ssh: SshArgs,
    #[command(flatten)]
    policy: PolicyFlags,
    /// The command, found on the sandbox's PATH, and its arguments. A known agent gets its profile
    #[arg(trailing_var_arg = true, help_heading = "Arguments")]
    command: Vec<OsString>,
}

impl RunArgs {
    pub fn ssh_target(&self) -> Option<SshTarget<'_>> {
        self.ssh.target(if self.detach { Interaction::Batch } else { Interaction::Interactive })
    }

    /// Returns the exit status.
    pub fn run(self) -> Result<u8, Error> {
        let lifetime = self.session_lifetime();
        let mut context = LaunchContext::current()?;
        // Connecting first lets the daemon wake up while this process reads the policy.
        let pending_connection = PendingConnection::start(&context.state);
        if let Some(directory) = &self.cwd {
            context = change_directory(context, directory)?;
        }

        let mut layers = Layers::read(&mut context, &self.policy)?;
        let profiles = Profiles::read(&context)?;
        // Report an invalid policy before asking the user to approve it.
        layers.merged()?;
        trust::require(&mut layers, &context, &profiles)?;
        let policy = layers.merged()?;

        let argv = if self.command.is_empty() {
            vec![default_command(&policy, &context, lifetime)?]
        } else {
            self.command
        };
        let program = argv.first().map(AsRef::as_ref);
        let profile = profiles.select(self.policy.profile.as_deref(), program, &context)?;
        let mut resolved = ResolvedPolicy::new(&policy, &context, &profiles, profile)?;
        if login_question::ask_once(&resolved)? {
            resolved = ResolvedPolicy::new(&policy, &context, &profiles, resolved.profile)?;
        }
        let mut order =
            LaunchRequest::new(&resolved, &self.policy, argv, LauncherProcess::current()?, lifetime)?;
        order.spec.name = self.name;
        order.spec.sandbox.timeout = self.timeout;

        let launcher = Launcher {
            state: &context.state,
            pending_connection,
            detach_key: value_or_default(&policy.detach_key),
            daemon_idle_timeout: daemon_idle_timeout()?,
        };
        launch_and_report(launcher, order, &resolved)
    }

    fn session_lifetime(&self) -> SessionLifetime {
        if self.detach {
            SessionLifetime::Detached
        } else if self.keep {
            SessionLifetime::Kept
        } else {
            SessionLifetime::EndsWithLauncher
        }
    }
}

/// Runs the session, and prints the notices before it and the exit report after it. Returns the exit status.
fn launch_and_report(
    launcher: Launcher<'_>,
    order: LaunchRequest,
    resolved: &ResolvedPolicy<'_>,
) -> Result<u8, Error> {
    // At a terminal, the advice is printed before the launch. In a script, it is printed only if the command fails.
    let mut login_advice = missing_login_advice(resolved);
    if trust::has_terminal() {
        if !resolved.is_unsandboxed() {
            hidden_files_notice::print_once(resolved)?;
        }
        if let Some(advice) = login_advice.take() {
            print_notice(advice);
        }
    }

    let outcome = match launcher.run(order) {
        Ok(outcome) => outcome,
        Err(error) => {
            if command_may_have_run(&error) {
                report_held_changes(resolved.context);
            }
            return Err(error);
        }
    };

    print_exit_report(&resolved.context.state, &outcome);
    let command_failed = (1..status::TIMED_OUT).contains(&outcome.status);
    if command_failed && let Some(advice) = login_advice {
        print_notice(advice);
    }
    Ok(outcome.status)
}

/// There is no exit report from a daemon that was killed, so this process reads the held changes itself.
fn report_held_changes(context: &LaunchContext) {
    let store = airlock_held::Store::new(&context.state.path, &context.workspace);
    match store.recover().and_then(|()| store.changes()) {
        Ok(changes) => {
            airlock_held::reminder(&changes, &context.workspace).into_iter().for_each(print_notice)
        }
        Err(error) => print_notice(format_args!("cannot read the held changes: {error}")),
    }
}

fn command_may_have_run(error: &Error) -> bool {
    matches!(error, Error::Control(airlock_control::Error::LostDaemon(_))) || error.io_cause().is_some()
}

fn change_directory(context: LaunchContext, directory: &OsStr) -> Result<LaunchContext, Error> {
    let directory = context
        .expand_path(directory.as_ref(), &context.cwd)
        .map_err(|problem| PolicyError::at("--cwd", problem))?;
    std::env::set_current_dir(&*directory).context(format_args!("enter {directory}"))?;
    Ok(LaunchContext::new(context.unresolved_home, current_dir()?, context.env, context.state)?)
}

/// The program to run if the user names none: the policy's `shell` or, for a kept session only, the user's shell.
fn default_command(
    policy: &Policy,
    context: &LaunchContext,
    lifetime: SessionLifetime,
) -> Result<OsString, Error> {
    match &policy.shell {
        Some(shell) => Ok(shell.value.clone().into()),
        None if lifetime == SessionLifetime::EndsWithLauncher => Err(Error::NoCommand),
        None => Ok(context.variable("SHELL").unwrap_or("sh".as_ref()).into()),
    }
}

fn missing_login_advice(resolved: &ResolvedPolicy<'_>) -> Option<String> {
    let profile = resolved.profile.as_ref()?;
    if !resolved.agent_lacks_login() {
        return None;
    }
    if resolved.can_open_login_page() {
        return Some(format!(
            "found no login or API key for {}; its login page will open in your browser",
            profile.name
        ));
    }
    Some(format!("found no login or API key for {}; {}", profile.name, profile.login_advice.as_ref()?))
}

fn daemon_idle_timeout() -> Result<Duration, PolicyError> {
    let Some(value) = std::env::var_os(IDLE_TIMEOUT_VARIABLE) else { return Ok(DEFAULT_IDLE_TIMEOUT) };
    parse_duration(&value.to_string_lossy())
        .map_err(|problem| PolicyError::at(IDLE_TIMEOUT_VARIABLE, problem))
}
