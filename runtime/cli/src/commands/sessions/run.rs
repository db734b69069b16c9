//! `airlock run`.

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use airlock_base::paths::current_dir;
use airlock_base::{AbsPath, Context};
use airlock_policy::context::LaunchContext;
use airlock_policy::language::{PolicyError, PolicyFlags, parse_duration};
use airlock_policy::spec::{SessionLifetime, SessionName};
use clap::Args;

use super::session_launch::SessionLaunch;
use super::ssh::{Interaction, SshArgs, SshTarget};
use crate::error::Error;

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
        let mut command = SessionLaunch::new(self.policy, self.command, lifetime);
        (command.name, command.timeout) = (self.name, self.timeout);
        if let Some(directory) = &self.cwd {
            context = change_directory(context, directory)?;
            command.directory = Some(context.cwd.clone());
        }
        loop {
            let outcome = command.launch(context)?;
            let Some(restart) = outcome.restart else { return Ok(outcome.status) };
            command.continue_from(*restart);
            context = LaunchContext::current()?;
        }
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

pub fn enter(directory: &AbsPath) -> Result<(), Error> {
    Ok(std::env::set_current_dir(&**directory).context(format_args!("enter {directory}"))?)
}

fn change_directory(context: LaunchContext, directory: &OsStr) -> Result<LaunchContext, Error> {
    let directory = context
        .expand_path(directory.as_ref(), &context.cwd)
        .map_err(|problem| PolicyError::at("--cwd", problem))?;
    enter(&directory)?;
    Ok(LaunchContext::new(context.unresolved_home, current_dir()?, context.env, context.state)?)
}
