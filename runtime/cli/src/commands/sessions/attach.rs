//! `airlock attach`.

use airlock_actors::terminal::AttachMode;
use airlock_control::client::Client;
use airlock_policy::context::LaunchContext;
use airlock_policy::language::{Layers, value_or_default};
use clap::Args;

use super::lookup::find_logged_session;
use super::ssh::{Interaction, SshArgs, SshTarget};
use crate::commands::changes::print_exit_report;
use crate::commands::help::SESSION_HELP;
use crate::error::Error;
use crate::launcher;

#[derive(Args)]
pub struct AttachArgs {
    #[arg(help = SESSION_HELP)]
    session: String,
    /// Watch the session without typing into it; press Ctrl+C to stop
    #[arg(long, conflicts_with = "takeover")]
    read_only: bool,
    /// Take control from the terminal that currently controls the session
    #[arg(long)]
    takeover: bool,
    #[command(flatten)]
    ssh: SshArgs,
}

impl AttachArgs {
    pub fn ssh_target(&self) -> Option<SshTarget<'_>> {
        self.ssh.target(Interaction::Interactive)
    }

    /// Returns the exit status, which is the session's own if the session ends while this terminal is attached.
    pub fn run(self) -> Result<u8, Error> {
        let context = LaunchContext::current()?;
        let detach_key = value_or_default(&Layers::read_user_policy(&context)?.policy.detach_key);
        let role = if self.read_only {
            AttachMode::Watch
        } else if self.takeover {
            AttachMode::TakeOver
        } else {
            AttachMode::Control
        };
        if let Some(daemon) = Client::connect(&context.state)?
            && let Some(outcome) = launcher::attach(daemon, &self.session, role, detach_key)?
        {
            print_exit_report(&context.state, &outcome);
            return Ok(outcome.status);
        }
        Err(Error::SessionEnded(find_logged_session(&context.state, &self.session)?.id))
    }
}
