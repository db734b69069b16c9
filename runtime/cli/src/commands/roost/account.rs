//! The arguments of `airlock login`, `token` and `org`.

use std::path::PathBuf;

use airlock_control::roost_name::parse_roost_name;
use airlock_daemon::access::parse_email;
use clap::{Args, Subcommand};

use crate::commands::help::examples;

/// The arguments of `airlock login`.
#[derive(Args)]
pub struct LoginArgs {
    /// The roost's URL
    pub url: String,
    /// Also trust this root certificate when connecting to the roost
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
}

/// The subcommands of `airlock token`.
#[derive(Subcommand)]
pub enum TokenCommand {
    /// List the tokens of your browsers, devices, wings and MCP clients
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Revoke a token, which signs out the browser, device, wing or MCP client that holds it
    Revoke {
        /// The token's id, from `airlock token list`
        #[arg(value_parser = parse_roost_name)]
        id: String,
    },
}

/// The subcommands of `airlock org`.
#[derive(Subcommand)]
pub enum OrgCommand {
    /// Create an organisation, with you as its owner
    Create {
        /// The organisation's name
        #[arg(value_parser = parse_roost_name)]
        org: String,
    },
    /// List your organisations and their members
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Accept an invitation, which adds the organisation's wings to your list
    Join {
        /// The organisation's name
        #[arg(value_parser = parse_roost_name)]
        org: String,
    },
    /// Invite a person, or change their role
    #[command(after_help = examples(&[
        "airlock org add acme ada@example.org # as a member",
        "airlock org add acme ada@example.org --owner # as an owner",
    ]))]
    Add {
        /// The organisation's name
        #[arg(value_parser = parse_roost_name)]
        org: String,
        /// The person's email address
        #[arg(value_parser = parse_email)]
        email: String,
        /// Make the person an owner, who manages the organisation and has full access to its wings
        #[arg(long)]
        owner: bool,
    },
    /// Remove a person from an organisation, or leave it yourself
    #[command(after_help = examples(&["airlock org remove acme ada@example.org"]))]
    Remove {
        /// The organisation's name
        #[arg(value_parser = parse_roost_name)]
        org: String,
        /// The person's email address, or your own to leave
        #[arg(value_parser = parse_email)]
        email: String,
    },
    /// Delete an organisation; each of its wings stays with the person who enrolled it
    Delete {
        /// The organisation's name
        #[arg(value_parser = parse_roost_name)]
        org: String,
    },
}
