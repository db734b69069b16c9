//! The arguments of `airlock wing enroll`, `unenroll`, `list` and `pin`.

use airlock_control::roost_name::parse_roost_name;
use airlock_remote::channel::parse_fingerprint;
use clap::Subcommand;

use crate::commands::help::examples;

/// The subcommands of `airlock wing` that use the roost's directory of wings.
#[derive(Subcommand)]
pub enum DirectoryCommand {
    /// Register this machine under your account at the roost, and connect to the roost
    #[command(alias = "enrol", after_help = examples(&[
        "airlock wing enroll # after `airlock login`",
        "airlock wing enroll --name builder --org acme # share it with an organisation",
    ]))]
    Enroll {
        /// The wing's name at the roost [default: this machine's host name]
        #[arg(long, value_parser = parse_roost_name)]
        name: Option<String>,
        /// Share the wing with this organisation
        #[arg(long, value_parser = parse_roost_name)]
        org: Option<String>,
    },
    /// Remove this machine from the roost
    #[command(alias = "unenrol", after_help = examples(&[
        "airlock wing unenroll # this machine",
        "airlock wing unenroll old-laptop # a machine that you no longer have",
    ]))]
    Unenroll {
        /// Remove this other wing of yours instead, for example because its machine is gone
        #[arg(value_parser = parse_roost_name)]
        name: Option<String>,
    },
    /// List the wings that you can use through the roost
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Trust (pin) the key of another wing
    Pin {
        /// The wing's name, from `airlock wing list`
        #[arg(value_parser = parse_roost_name)]
        name: String,
        /// The fingerprint that `airlock pair` prints on that machine
        #[arg(value_parser = parse_fingerprint)]
        fingerprint: String,
    },
}
