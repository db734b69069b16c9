//! One record of the audit log as a line for people.

use std::collections::HashMap;

use airlock_base::output::{Colour, print_coloured};
use airlock_daemon::audit_log::Record;
use airlock_daemon::audit_log::words::{details, text};
use serde_json::Value;

use crate::Error;

/// The names of the sessions that are running at this point of the log.
#[derive(Default)]
pub struct Names(HashMap<String, String>);

impl Names {
    /// Call this for every record, shown or not, in order. Returns what to call its session.
    pub fn learn(&mut self, record: &Record) -> String {
        let (id, event) = (text(record, "session"), text(record, "event"));
        if let Some(name) = record
            .get("name")
            .and_then(Value::as_str)
            .filter(|_| ["session.start", "session.rename"].contains(&event))
        {
            self.0.insert(id.to_owned(), name.to_owned());
        }
        let name = if event == "session.end" { self.0.remove(id) } else { self.0.get(id).cloned() };
        name.unwrap_or_else(|| id.to_owned())
    }
}

pub fn print(record: &Record, session: &str) -> Result<(), Error> {
    let (event, time) = (text(record, "event"), text(record, "time"));
    let colour = match event {
        "net.deny" | "exec.deny" | "secret.stale" | "session.revoke" | "session.limit" | "actor.restart"
        | "access.error" | "passkey.refuse" | "channel.refuse" => Colour::Red,
        "net.allow" | "net.request" | "net.inbound" | "exec.start" | "secret.refresh" => Colour::Green,
        "session.start" | "session.end" | "session.allow" | "session.deny" | "session.reload" => Colour::Cyan,
        "net.ask" | "net.observe" | "session.report" | "path.protect" | "audit.recover" => Colour::Yellow,
        _ => Colour::Plain,
    };
    let time =
        time.split_once('.').map_or_else(|| time.to_owned(), |(seconds, _)| seconds.replace('T', " ") + "Z");
    let hint = match record.get("host").and_then(Value::as_str) {
        Some(host) if event == "net.ask" && text(record, "reason") != "various" => {
            format!(" for `airlock session allow {} {host}`, or `deny`", text(record, "session"))
        }
        _ => String::new(),
    };
    Ok(print_coloured(&[
        (Colour::Dim, format!("{time} ")),
        (Colour::Plain, format!("{session:12} ")),
        (colour, format!("{event:14} ")),
        (Colour::Plain, details(record, &hint)),
    ])?)
}
