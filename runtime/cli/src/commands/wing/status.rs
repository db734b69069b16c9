//! `airlock wing status`.

use airlock_base::output::{print, print_json, print_table};
use airlock_base::{Context, IoError, StateDir};
use airlock_control::protocol::{Reply, Request};
use airlock_daemon::wing_client::connect;
use airlock_remote::passkeys::{Passkeys, StoredPasskey};
use clap::Args;
use serde_json::{Map, Value, json};

use crate::commands::daemon::fetch_daemon_status;
use crate::error::Error;

/// A label and its value.
type Row = [String; 2];

#[derive(Args)]
pub struct WingStatusArgs {
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl WingStatusArgs {
    pub fn run(self, state: &StateDir) -> Result<(), Error> {
        let daemon = fetch_daemon_status(connect(state)?)?;
        let mut status = json!({
            "pid": daemon.pid,
            "sessions": daemon.sessions,
            "local_only": true,
            "require_client": false,
            "clients": {},
        });
        for (key, value) in fetch_access_policy(state)? {
            status[key] = value;
        }
        status["local_only"] = status["uplink"].is_null().into();
        let passkeys = Passkeys::read(state)?;
        status["locked"] = passkeys.locked_since.is_some().into();
        status["passkeys"] = passkeys.keys.iter().map(passkey_json).collect();

        if self.json {
            print_json(&status)?;
        } else {
            print_status(&status, &passkeys)?;
        }
        Ok(())
    }
}

fn fetch_access_policy(state: &StateDir) -> Result<Map<String, Value>, Error> {
    let json = connect(state)?.request(&Request::AccessStatus, |reply| match reply {
        Reply::Json(json) => Some(json),
        _ => None,
    })?;
    Ok(serde_json::from_str(&json).context("parse the daemon's reply")?)
}

fn passkey_json(key: &StoredPasskey) -> Value {
    json!({
        "fingerprint": key.fingerprint,
        "email": key.email,
        "origin": key.origin,
        "registered": key.registered,
        "pinned": key.is_pinned,
    })
}

fn print_status(status: &Value, passkeys: &Passkeys) -> Result<(), IoError> {
    let connection = match &status["uplink"] {
        Value::Null => "local only",
        uplink if uplink["connected"] == true => "connected",
        _ => "connecting",
    };
    print(format_args!("pid {}, {connection}, sessions {}", status["pid"], status["sessions"]))?;

    let mut rows = setting_rows(status);
    rows.extend(roost_rows(status));
    if let Some(clients) = status["clients"].as_object() {
        rows.extend(clients.iter().map(|(name, client)| client_row(name, client)));
    }
    for key in &passkeys.keys {
        let label = if key.is_pinned { "pinned passkey" } else { "waiting passkey" };
        rows.push([label.to_owned(), key.describe()]);
    }
    print_table(rows)
}

fn setting_rows(status: &Value) -> Vec<Row> {
    let row = |key: &str, text_if_unset: &str| match &status[key] {
        Value::Null => [key.to_owned(), text_if_unset.to_owned()],
        value => [key.to_owned(), format_value(value)],
    };
    vec![
        row("owner", "none yet; `airlock wing start` makes one"),
        row("paths", "beneath the home folder"),
        row("allow_unsandboxed", ""),
        row("require_client", ""),
        row("locked", ""),
        row("auth_ttl", ""),
    ]
}

/// Returns no rows unless the wing is enrolled with a roost.
fn roost_rows(status: &Value) -> Vec<Row> {
    let roost = &status["roost"];
    if roost.is_null() {
        return Vec::new();
    }
    let fields = [
        ("roost", &roost["url"]),
        ("name", &roost["name"]),
        ("enrolled by", &roost["user"]),
        ("organisation", &roost["org"]),
        ("last error", &status["uplink"]["error"]),
        ("hosted_relay", &status["uplink"]["hosted_relay"]),
        ("admins", &status["admins"]),
    ];
    let mut rows = Vec::new();
    for (label, value) in fields {
        if !value.is_null() {
            rows.push([label.to_owned(), format_value(value)]);
        }
    }
    rows.push(["direct_mcp".to_owned(), describe_direct_mcp(&status["direct_mcp"])]);
    rows
}

fn describe_direct_mcp(settings: &Value) -> String {
    if settings["disabled"] == true {
        return "disabled".to_owned();
    }
    let lease = format_value(&settings["lease"]);
    format!("{}; lease {lease}; grants: {}", describe_bounds(settings), format_value(&settings["grants"]))
}

fn client_row(name: &str, client: &Value) -> Row {
    let owner = format_value(&client["owner"]);
    let bounds = describe_bounds(&client["bounds"]);
    let grants = format_value(&client["grants"]);
    [format!("client {name}"), format!("owner {owner}; {bounds}; grants: {grants}")]
}

fn describe_bounds(bounds: &Value) -> String {
    format!("{} sessions, {} starts an hour", bounds["max_sessions"], bounds["max_spawns_per_hour"])
}

/// Formats a JSON value for a table cell, without quotes or brackets.
fn format_value(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "none".to_owned(),
        Value::Array(items) => items.iter().map(format_value).collect::<Vec<_>>().join(", "),
        // An entry of `paths` that only some members may use.
        Value::Object(entry) if entry.contains_key("members") => {
            format!("{} (for {})", format_value(&value["path"]), format_value(&value["members"]))
        }
        other => other.to_string(),
    }
}
