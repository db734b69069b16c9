//! `airlock wing`: the daemon, as what other programs and machines operate.

use airlock_base::StateDir;
use airlock_base::output::print_notice;
use airlock_control::client::Client;
use airlock_daemon::access::wing;
use airlock_daemon::wing::{connect, reload, start};
use airlock_policy::language::yaml::normal_key;
use clap::Subcommand;

use super::daemon;
use crate::Error;

#[derive(Subcommand)]
pub enum Wing {
    /// Start a daemon that stays up, with the access policy as its files now have it, and dial the roost if enrolled
    Start {
        /// Listen on nothing but the daemon's socket, and dial nothing
        #[arg(long)]
        local_only: bool,
    },
    /// Stop the daemon, if it has no sessions
    Stop {
        /// End its sessions too
        #[arg(long)]
        force: bool,
    },
    /// Show the access policy that is in force
    Status {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Read wing.yaml and clients.yaml again, as SIGHUP does
    Reload,
    #[command(flatten)]
    Passkeys(super::passkeys::Change),
    /// Change wing.yaml
    #[command(subcommand)]
    Config(Config),
}

#[derive(Subcommand)]
pub enum Config {
    /// Set keys, and apply them if a daemon runs
    Set {
        /// Such as paths=~/a,~/b, allow_unsandboxed=true, auth_ttl=8h or hosted_relay=deny
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = parse_setting)]
        settings: Vec<(String, String)>,
    },
}

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("write it like allow_unsandboxed=true")
}

impl Wing {
    pub fn run(self) -> Result<(), Error> {
        let state = StateDir::locate()?;
        match self {
            Self::Start { local_only } => Ok(start(&state, local_only)?),
            Self::Stop { force } => daemon::Daemon::Stop { force }.run(),
            Self::Status { json } => super::wing_status::show(&state, json),
            Self::Reload => Ok(reload(connect(&state)?)?),
            Self::Passkeys(change) => change.run(&state),
            Self::Config(Config::Set { settings }) => {
                wing::set(&state, &settings)?;
                let applied = Client::connect(&state)?.map_or(Ok(()), reload);
                if settings.iter().any(|(key, _)| normal_key(key) == "hosted_relay") {
                    print_notice(
                        "hosted_relay is read at the start; run `airlock wing start` to put it in force",
                    );
                }
                applied.map_err(|error| Error::NotInForce(Box::new(error.into())))
            }
        }
    }
}
