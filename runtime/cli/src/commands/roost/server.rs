//! The arguments of `airlock roost`.

use airlock_control::roost_name::parse_roost_name;
use airlock_daemon::access::parse_email;
use clap::Subcommand;

use crate::commands::help::examples;

/// The subcommands of `airlock roost`.
#[derive(Subcommand)]
pub enum RoostServerCommand {
    /// Start a roost with the settings in roost.yaml: the portal, the directory of wings and the relay
    #[command(after_help = examples(&[
        "airlock roost start --listen 9000",
        "airlock roost start --wing desk # this machine is also a wing, named desk",
    ]))]
    Start {
        /// A port, or an address and port. Without a sign-in provider, only loopback is allowed
        /// [default: localhost:8080, or 8443 with --https]
        #[arg(long, value_name = "ADDR")]
        listen: Option<String>,
        /// Use HTTPS as `airlock serve --https` does (only without a sign-in provider)
        #[arg(long)]
        https: bool,
        /// Also run this machine's daemon in the same process, as a wing with this name
        #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "roost")]
        #[arg(value_parser = parse_roost_name)]
        wing: Option<String>,
    },
    /// Delete a person with their tokens, wings and memberships (run this on the roost's machine)
    #[command(after_help = examples(&["airlock roost forget ada@example.org"]))]
    Forget {
        /// The person's email address
        #[arg(value_parser = parse_email)]
        email: String,
    },
}
