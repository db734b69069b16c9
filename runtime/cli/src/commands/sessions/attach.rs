//! `airlock attach`.

use airlock_actors::terminal::Seating;
use airlock_base::output::print_notice;
use airlock_control::client::Client;
use airlock_policy::language::{Layers, value_of};
use airlock_policy::setting::Setting;
use clap::Args;

use super::lookup::find_logged_session;
use super::ssh::{Interaction, SshArgs, SshTarget};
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
        let setting = Setting::of_this_process()?;
        let detach_key = value_of(&Layers::read_users(&setting)?.policy.detach_key);
        let role = if self.read_only {
            Seating::Watch
        } else if self.takeover {
            Seating::TakeOver
        } else {
            Seating::Control
        };
        if let Some(daemon) = Client::connect(&setting.state)?
            && let Some(outcome) = launcher::attach(daemon, &self.session, role, detach_key)?
        {
            outcome.notes.iter().for_each(print_notice);
            return Ok(outcome.status);
        }
        Err(Error::SessionEnded(find_logged_session(&setting.state, &self.session)?.id))
    }
}
