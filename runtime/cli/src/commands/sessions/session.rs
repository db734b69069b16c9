//! The subcommands of `airlock session`.

use airlock_base::StateDir;
use clap::{Args, Subcommand};

use super::list::ListArgs;
use super::live_policy::{AllowArgs, DenyArgs, ReloadArgs};
use super::revoke::RevokeArgs;
use super::ssh::{Interaction, SshArgs, SshTarget};
use super::terminal::{KillArgs, ReadArgs, RenameArgs, SendArgs, WaitArgs};
use crate::commands::help::examples;
use crate::error::Error;

#[derive(Args)]
pub struct SessionArgs {
    #[command(subcommand)]
    command: SessionCommand,
    #[command(flatten)]
    ssh: SshArgs,
}

#[derive(Subcommand)]
enum SessionCommand {
    /// List the running sessions
    #[command(alias = "ps", after_help = examples(&["airlock session list", "airlock session list --all --json"]))]
    List(ListArgs),
    /// End a session
    #[command(after_help = examples(&["airlock session kill work"]))]
    Kill(KillArgs),
    /// Cut off a session's network, tools and secrets immediately, and then end it
    #[command(after_help = examples(&[
        "airlock session revoke work",
        "airlock session revoke --here # every session in this project",
        "airlock session revoke --all --keep-running # cut off all sessions, but do not end them",
    ]))]
    Revoke(RevokeArgs),
    /// Let a running session reach a host
    #[command(after_help = examples(&[
        "airlock session allow work example.org # until the session ends",
        "airlock session allow work '*.example.org' --save # in later sessions too",
    ]))]
    Allow(AllowArgs),
    /// Block a running session from a host, even if its policy allows that host
    #[command(after_help = examples(&["airlock session deny work example.org"]))]
    Deny(DenyArgs),
    /// Read a running session's policy again, and apply the changes to its network, secrets and tools
    #[command(after_help = examples(&["airlock session reload work # after editing airlock.yaml"]))]
    Reload(ReloadArgs),
    /// Print the text in a session's terminal, including its history
    #[command(after_help = examples(&["airlock session read work", "airlock session read work --screen"]))]
    Read(ReadArgs),
    /// Type text into a session's terminal
    #[command(after_help = examples(&["airlock session send work 'run the tests' --enter"]))]
    Send(SendArgs),
    /// Wait until a session ends, prints some text, or goes quiet
    #[command(after_help = examples(&[
        "airlock session wait work # until it ends",
        "airlock session wait work --contains PASS --timeout 5m # until it prints PASS",
        "airlock session wait work --idle 10s # until it is quiet for 10 seconds",
    ]))]
    Wait(WaitArgs),
    /// Change a session's name
    #[command(after_help = examples(&["airlock session rename work review"]))]
    Rename(RenameArgs),
}

impl SessionArgs {
    pub fn ssh_target(&self) -> Option<SshTarget<'_>> {
        self.ssh.target(Interaction::Batch)
    }

    pub fn run(self) -> Result<(), Error> {
        let state = StateDir::locate()?;
        match self.command {
            SessionCommand::List(args) => args.run(&state),
            SessionCommand::Kill(args) => args.run(&state),
            SessionCommand::Revoke(args) => args.run(&state),
            SessionCommand::Allow(args) => args.run(&state),
            SessionCommand::Deny(args) => args.run(&state),
            SessionCommand::Reload(args) => args.run(&state),
            SessionCommand::Read(args) => args.run(&state),
            SessionCommand::Send(args) => args.run(&state),
            SessionCommand::Wait(args) => args.run(&state),
            SessionCommand::Rename(args) => args.run(&state),
        }
    }
}
