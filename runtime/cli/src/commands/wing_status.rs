//! `airlock wing status`.

use airlock_base::output::{print, print_json, print_table};
use airlock_base::{Context, StateDir};
use airlock_control::protocol::{Reply, Request};
use airlock_daemon::wing::connect;
use airlock_remote::passkeys::{Key, Passkeys};
use serde_json::{Value, json};

use crate::Error;

pub fn show(state: &StateDir, as_json: bool) -> Result<(), Error> {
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
    status["local_only"] = status["uplink"].is_null().into();
    let passkeys = Passkeys::read(state)?;
    let describe = |Key { fingerprint, email, origin, registered, is_pinned, .. }: &Key| json!({"fingerprint": fingerprint, "email": email, "origin": origin, "registered": registered, "pinned": is_pinned});
    status["locked"] = passkeys.locked_since.is_some().into();
    status["passkeys"] = passkeys.keys.iter().map(describe).collect();
    if as_json {
        return Ok(print_json(&status)?);
    }
    let or =
        |key: &str, absent: &str| if status[key].is_null() { absent.to_owned() } else { words(&status[key]) };
    let reach = match &status["uplink"] {
        Value::Null => "local only",
        uplink if uplink["connected"] == true => "connected",
        _ => "dialling",
    };
    print(format_args!("pid {}, {reach}, sessions {}", daemon.pid, daemon.sessions))?;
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
    Ok(print_table(
        settings
            .map(|(key, absent)| [key.to_owned(), or(key, absent)])
            .into_iter()
            .chain(remote_rows(&status))
            .chain(clients)
            .chain(keys),
    )?)
}

fn words(value: &Value) -> String {
    match value {
        Value::Array(items) if items.is_empty() => "none".to_owned(),
        Value::Array(items) => items.iter().map(words).collect::<Vec<_>>().join(", "),
        Value::Object(folder) if folder.contains_key("members") => {
            format!("{} (for {})", words(&value["path"]), words(&value["members"]))
        }
        other => other.as_str().map_or_else(|| other.to_string(), str::to_owned),
    }
}

/// Only an enrolled wing has any.
fn remote_rows(status: &Value) -> Vec<[String; 2]> {
    let (roost, uplink, direct) = (&status["roost"], &status["uplink"], &status["direct_mcp"]);
    let [sessions, spawns, lease, grants] =
        ["max_sessions", "max_spawns_per_hour", "lease", "grants"].map(|key| words(&direct[key]));
    let direct = json!(if direct["disabled"] == true {
        "disabled".to_owned()
    } else {
        format!("{sessions} sessions, {spawns} starts an hour; lease {lease}; grants: {grants}")
    });
    let rows = [
        ("roost", &roost["url"]),
        ("name", &roost["name"]),
        ("enrolled by", &roost["user"]),
        ("organisation", &roost["org"]),
        ("last error", &uplink["error"]),
        ("hosted_relay", &uplink["hosted_relay"]),
        ("admins", &status["admins"]),
        ("direct_mcp", &direct),
    ];
    let given = rows.into_iter().filter(|(_, value)| !roost.is_null() && !value.is_null());
    given.map(|(key, value)| [key.to_owned(), words(value)]).collect()
}
