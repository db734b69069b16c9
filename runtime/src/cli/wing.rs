//! `airlock wing`: the daemon, as what other programs and machines operate.

use clap::Subcommand;
use serde_json::{Value, json};

use super::daemon::{self, is_done};
use crate::access::passkeys::{Key, Passkeys};
use crate::access::{Access, owner, wing};
use crate::control::client::Client;
use crate::control::protocol::{Reply, Request};
use crate::output::{print, print_json, print_table};
use crate::state_dir::StateDir;
use crate::{Context, Error};

#[derive(Subcommand)]
pub enum Wing {
    /// Start a daemon that stays up, with the access policy as its files now have it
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
        /// paths=~/a,~/b, allow_unsandboxed=true or auth_ttl=8h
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
        let reload = |daemon: Client| daemon.ask(&Request::ReloadAccess, is_done);
        match self {
            // The daemon listens only on its socket, so the flag changes nothing.
            Self::Start { local_only: _ } => {
                state.prepare()?;
                Access::read(&state)?;
                owner::ensure(&state)?;
                daemon::start(&state).and_then(|()| reload(connect(&state)?))
            }
            Self::Stop { force } => daemon::Daemon::Stop { force }.run(),
            Self::Status { json } => status(&state, json),
            Self::Reload => reload(connect(&state)?),
            Self::Passkeys(change) => change.run(&state),
            Self::Config(Config::Set { settings }) => {
                wing::set(&state, &settings)?;
                let applied = Client::connect(&state)?.map_or(Ok(()), reload);
                applied.map_err(|error| Error::NotInForce(Box::new(error)))
            }
        }
    }
}

fn connect(state: &StateDir) -> Result<Client, Error> {
    Client::connect(state)?.ok_or(Error::NoWing)
}

fn status(state: &StateDir, as_json: bool) -> Result<(), Error> {
    let daemon = connect(state)?
        .ask(&Request::Status, |reply| if let Reply::Status(status) = reply { Some(status) } else { None })?;
    let access = connect(state)?
        .ask(&Request::Access, |reply| if let Reply::Json(text) = reply { Some(text) } else { None })?;
    let mut status = json!({"pid": daemon.pid, "sessions": daemon.sessions, "local_only": true, "require_client": false, "clients": {}});
    for (key, value) in
        serde_json::from_str::<serde_json::Map<_, _>>(&access).context("read the daemon's answer")?
    {
        status[key] = value;
    }
    let passkeys = Passkeys::read(state)?;
    let describe = |Key { fingerprint, email, origin, registered, is_pinned, .. }: &Key| json!({"fingerprint": fingerprint, "email": email, "origin": origin, "registered": registered, "pinned": is_pinned});
    status["locked"] = passkeys.locked_since.is_some().into();
    status["passkeys"] = passkeys.keys.iter().map(describe).collect();
    if as_json {
        return print_json(&status);
    }
    let words = |value: &Value| match value {
        Value::Array(items) if items.is_empty() => "none".to_owned(),
        Value::Array(items) => items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", "),
        other => other.as_str().map_or_else(|| other.to_string(), str::to_owned),
    };
    let or =
        |key: &str, absent: &str| if status[key].is_null() { absent.to_owned() } else { words(&status[key]) };
    print(format_args!("pid {}, local only, sessions {}", daemon.pid, daemon.sessions))?;
    let settings = [
        ("owner", "none yet; `airlock wing start` makes one"),
        ("paths", "beneath the home folder"),
        ("allow_unsandboxed", ""),
        ("require_client", ""),
        ("locked", ""),
        ("auth_ttl", ""),
    ];
    let clients = status["clients"].as_object().into_iter().flatten().map(|(name, client)| {
        let [sessions, spawns] =
            ["max_sessions", "max_spawns_per_hour"].map(|bound| &client["bounds"][bound]);
        let rights = format!(
            "owner {}; {sessions} sessions, {spawns} starts an hour; grants: {}",
            words(&client["owner"]),
            words(&client["grants"])
        );
        [format!("client {name}"), rights]
    });
    let keys = passkeys.keys.iter().map(|key| {
        [if key.is_pinned { "pinned passkey" } else { "waiting passkey" }.to_owned(), key.describe()]
    });
    print_table(
        settings
            .map(|(key, absent)| [key.to_owned(), or(key, absent)])
            .into_iter()
            .chain(clients)
            .chain(keys),
    )
}
