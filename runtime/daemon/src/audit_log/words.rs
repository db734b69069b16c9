//! What a record of the audit log says, for people.

use serde_json::Value;

use super::Record;

/// Shown in columns of their own, or only in JSON.
const NOT_DETAILS: [&str; 7] = ["v", "seq", "time", "session", "event", "prev", "stopped"];

/// All but its time, session and event. `hint` follows what has happened.
pub fn details(record: &Record, hint: &str) -> String {
    let repeats = record.get("count").map(|count| format!(" ({count} more times)")).unwrap_or_default();
    once(record) + hint + &repeats
}

fn once(record: &Record) -> String {
    let word = |field: &str| record.get(field).map_or_else(|| "-".to_owned(), plain);
    let words = |field: &str| -> String {
        record
            .get(field)
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .map(|item| format!(" {}", plain(item)))
            .collect()
    };
    let optional = |before: &str, field: &str| {
        record
            .get(field)
            .filter(|value| !value.is_null())
            .map(|value| format!("{before}{}", plain(value)))
            .unwrap_or_default()
    };
    let ending = || format!("{}, status {}{}", word("reason"), word("status"), optional(": ", "detail"));
    let request = || {
        [
            word("host"),
            optional(":", "port"),
            optional(" ", "method"),
            optional(" ", "path"),
            optional(" for ", "tool"),
        ]
        .concat()
    };
    let secrets = || {
        Some(words("secrets"))
            .filter(|names| !names.is_empty())
            .map(|names| format!(" (with{names})"))
            .unwrap_or_default()
    };
    match text(record, "event") {
        "net.deny" | "net.ask" | "exec.deny" if text(record, "reason") == "various" => "others".to_owned(),
        "session.start" => {
            let gaps = record.get("gaps").and_then(Value::as_array).into_iter().flatten();
            let mut kinds: Vec<&str> = gaps.filter_map(|gap| gap.as_str()?.split(':').next()).collect();
            kinds.dedup();
            let boundary = match (text(record, "backend"), &kinds[..]) {
                ("namespaces", []) => String::new(),
                (backend, []) => format!(" ({backend})"),
                (backend, kinds) => format!(" ({backend}, with gaps: {})", kinds.join(", ")),
            };
            format!(
                "{} in {}, as {}{boundary}",
                words("command").trim_start(),
                word("workspace"),
                word("session")
            )
        }
        "session.end" => ending(),
        "session.report" => words("notes").trim_start().to_owned(),
        "net.allow" => request(),
        "net.ask" => request() + " waits",
        "net.deny" | "net.observe" => format!("{} ({})", request(), word("reason")),
        "net.request" => request() + &secrets(),
        "net.inbound" => format!("to port {}", word("port")),
        "exec.start" => format!("#{} {}{}{}", word("exec"), word("tool"), words("args"), secrets()),
        "exec.end" => format!("#{} {} {}", word("exec"), word("tool"), ending()),
        "exec.deny" => format!("{}{} ({})", word("tool"), words("args"), word("reason")),
        "secret.refresh" | "secret.stale" => format!("{}{}", word("secret"), optional(": ", "error")),
        _ => {
            let rest = record
                .iter()
                .filter(|(field, value)| !NOT_DETAILS.contains(&field.as_str()) && !value.is_null());
            rest.map(|(field, value)| format!("{field}={}", plain(value))).collect::<Vec<_>>().join(" ")
        }
    }
}

pub fn text<'a>(record: &'a Record, field: &str) -> &'a str {
    record.get(field).and_then(Value::as_str).unwrap_or("-")
}

/// A single word goes without quotes; anything else as JSON, so that it cannot pass for another field.
fn plain(value: &Value) -> String {
    match value.as_str() {
        Some(word)
            if !word.is_empty()
                && !word.contains(|letter: char| letter.is_whitespace() || "\"()".contains(letter)) =>
        {
            word.to_owned()
        }
        _ => value.to_string(),
    }
}
