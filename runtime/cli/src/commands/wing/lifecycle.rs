//! The subcommands of `airlock wing`, and the handlers of those that start, stop and reload the wing.

use airlock_base::StateDir;
use airlock_daemon::wing_client;
use clap::Subcommand;

use super::config::ConfigCommand;
use super::passkeys::PasskeyCommand;
use super::status::WingStatusArgs;
use crate::commands::daemon::StopArgs;
use crate::commands::help::examples;
use crate::commands::roost::DirectoryCommand;
use crate::error::Error;

#[derive(Subcommand)]
pub enum WingCommand {
    #[command(flatten)]
    Local(LocalWingCommand),
    #[command(flatten)]
    Directory(DirectoryCommand),
}

/// The subcommands that `airlock` runs itself, without `airlock-roost`.
#[derive(Subcommand)]
pub enum LocalWingCommand {
    /// Start the daemon, load the access policy and, if enrolled, connect to the roost
    #[command(after_help = examples(&["airlock wing start", "airlock wing start --local-only"]))]
    Start {
        /// Listen only on the daemon's socket, and do not connect to a roost
        #[arg(long)]
        local_only: bool,
    },
    /// Stop the daemon, unless it has sessions
    Stop(StopArgs),
    /// Show the access policy that the daemon is using, and its connection to the roost
    Status(WingStatusArgs),
    /// Read wing.yaml and clients.yaml again (like sending SIGHUP to the daemon)
    Reload,
    /// Change the access policy in wing.yaml
    #[command(subcommand, after_help = examples(&["airlock wing config set auth_ttl=8h"]))]
    Config(ConfigCommand),
    #[command(flatten)]
    Passkey(PasskeyCommand),
}

impl LocalWingCommand {
    pub fn run(self) -> Result<(), Error> {
        let state = StateDir::locate()?;
        match self {
            Self::Start { local_only } => Ok(wing_client::start(&state, local_only)?),
            Self::Stop(args) => args.run(&state),
            Self::Status(args) => args.run(&state),
            Self::Reload => Ok(wing_client::reload(wing_client::connect(&state)?)?),
            Self::Config(command) => command.run(&state),
            Self::Passkey(command) => command.run(&state),
        }
    }
}
