//! `airlock wing`: the daemon, as what other programs and machines operate.

use clap::Subcommand;

use super::daemon::{self, is_done};
use crate::Error;
use crate::access::{Access, owner, wing};
use crate::control::client::Client;
use crate::control::protocol::Request;
use crate::operations::{Caller, check_policy_files};
use crate::output::say;
use crate::policy::yaml::normal_key;
use crate::remote::uplink::Brief;
use crate::state_dir::StateDir;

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
            Self::Start { local_only } => start(&state, local_only),
            Self::Stop { force } => daemon::Daemon::Stop { force }.run(),
            Self::Status { json } => super::wing_status::show(&state, json),
            Self::Reload => reload(connect(&state)?),
            Self::Passkeys(change) => change.run(&state),
            Self::Config(Config::Set { settings }) => {
                wing::set(&state, &settings)?;
                let applied = Client::connect(&state)?.map_or(Ok(()), reload);
                if settings.iter().any(|(key, _)| normal_key(key) == "hosted_relay") {
                    say("hosted_relay is read at the start; run `airlock wing start` to put it in force");
                }
                applied.map_err(|error| Error::NotInForce(Box::new(error)))
            }
        }
    }
}

pub fn start(state: &StateDir, local_only: bool) -> Result<(), Error> {
    state.prepare()?;
    let access = Access::read(state)?;
    if local_only && access.roost.as_ref().is_some_and(|roost| roost.is_built_in) {
        let refusal = "this wing is a roost's own; stop that, and run `airlock wing unenroll`";
        return Err(Error::Refused(refusal.to_owned()));
    }
    let brief = if local_only { None } else { brief(state, &access)? };
    owner::ensure(state)?;
    daemon::start(state)?;
    dial(state, brief)
}

/// What an uplink would need to stand in for this process, if the wing has a roost to dial.
pub fn brief(state: &StateDir, access: &Access) -> Result<Option<Box<Brief>>, Error> {
    if access.roost.as_ref().is_none_or(|roost| roost.is_built_in) {
        return Ok(None);
    }
    let caller = Caller::this_process(state, None, false)?;
    check_policy_files(access, &caller.setting(state)?).map_err(Error::Refused)?;
    Ok(Some(Box::new(Brief { program: super::roost::program()?, state: state.path.clone(), caller })))
}

/// Puts the access policy's files in force, and starts the uplink anew, or ends it.
pub fn dial(state: &StateDir, brief: Option<Box<Brief>>) -> Result<(), Error> {
    // An uplink must not outlast its enrolment, even if the new policy cannot be read.
    connect(state)?.ask(&Request::Dial(None), is_done)?;
    reload(connect(state)?)?;
    brief.map_or(Ok(()), |brief| connect(state)?.ask(&Request::Dial(Some(brief)), is_done))
}

fn reload(daemon: Client) -> Result<(), Error> {
    daemon.ask(&Request::ReloadAccess, is_done)
}

pub(super) fn connect(state: &StateDir) -> Result<Client, Error> {
    Client::connect(state)?.ok_or(Error::NoWing)
}
