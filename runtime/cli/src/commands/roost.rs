//! The commands that serve or dial a roost. They are carried out by a program of their own, since every launch would pay
//! for loading their code.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use airlock_base::Context;
use airlock_control::label::parse_label;
use airlock_control::uplink::program;
use airlock_daemon::access::parse_email;
use airlock_remote::fingerprint::parse_fingerprint;
use clap::{Args, Subcommand};

use crate::Error;

/// Carries out a [`RoostCommand`].
pub type Handler = fn(RoostCommand) -> Result<(), Box<dyn std::error::Error + Send + Sync>>;

pub enum RoostCommand {
    Roost(Roost),
    Login(Login),
    Logout,
    Token(Token),
    Org(Org),
    Wing(Directory),
    Connect,
    Uplink,
}

#[derive(Subcommand)]
pub enum Roost {
    /// Serve the portal, the directory and the relay, as roost.yaml says
    Start {
        /// A port, or an address with one; without a sign-in provider only on loopback [default: localhost:8080, or 8443 with --https]
        #[arg(long, value_name = "ADDR")]
        listen: Option<String>,
        /// Without a provider: use HTTPS, as `serve` does
        #[arg(long)]
        https: bool,
        /// Run this machine's daemon in the same process, as a wing of this name
        #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "roost", value_parser = parse_label)]
        wing: Option<String>,
    },
    /// On the roost's machine: remove a person, with their tokens, wings and memberships
    Forget {
        #[arg(value_parser = parse_email)]
        email: String,
    },
}

#[derive(Args)]
pub struct Login {
    /// The roost's address, such as https://roost.example.org
    pub url: String,
    /// Trust this root certificate for it too
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Token {
    /// Show your browsers, devices, wings and MCP clients
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Shut one of them out
    Revoke {
        #[arg(value_parser = parse_label)]
        id: String,
    },
}

#[derive(Subcommand)]
pub enum Org {
    /// Found an organisation, with you as its owner
    Create {
        #[arg(value_parser = parse_label)]
        org: String,
    },
    /// Show your organisations and who is in them
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Accept an invitation, and so get its wings in your directory
    Join {
        #[arg(value_parser = parse_label)]
        org: String,
    },
    /// Invite a person, or change their role
    Add {
        #[arg(value_parser = parse_label)]
        org: String,
        #[arg(value_parser = parse_email)]
        email: String,
        /// As an owner, who manages it and may use its wings as their host users can
        #[arg(long)]
        owner: bool,
    },
    /// Remove a person, or leave
    Remove {
        #[arg(value_parser = parse_label)]
        org: String,
        #[arg(value_parser = parse_email)]
        email: String,
    },
    /// Dissolve it; its wings stay with those who enrolled them
    Delete {
        #[arg(value_parser = parse_label)]
        org: String,
    },
}

#[derive(Subcommand)]
pub enum Directory {
    /// Bind this machine to the roost and the user that you are logged in as, and dial it
    #[command(alias = "enrol")]
    Enroll {
        /// What the roost is to call it [default: the machine's name]
        #[arg(long, value_parser = parse_label)]
        name: Option<String>,
        /// Share it with this organisation of yours
        #[arg(long, value_parser = parse_label)]
        org: Option<String>,
    },
    /// Undo that
    #[command(alias = "unenrol")]
    Unenroll {
        /// Take this wing of yours out of the directory instead, if its machine is gone
        #[arg(value_parser = parse_label)]
        name: Option<String>,
    },
    /// Show the wings that you may use
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Pin another wing's key, as `airlock pair` prints it there
    Pin {
        #[arg(value_parser = parse_label)]
        name: String,
        #[arg(value_parser = parse_fingerprint)]
        fingerprint: String,
    },
}

/// Returns only if that fails.
pub fn hand_over(args: &[OsString]) -> Result<(), Error> {
    let program = program()?;
    Ok(Err(std::process::Command::new(&*program).arg0("airlock").args(&args[1..]).exec())
        .context(format_args!("run {program}"))?)
}
