//! `airlock daemon logs`.

use std::collections::VecDeque;
use std::time::Duration;

use clap::Args;
use serde_json::Value;

use crate::audit_log::{self, Reader, Record};
use crate::output::{print, print_json};
use crate::state_dir::StateDir;
use crate::{Error, session_match};

const FOLLOW_PAUSE: Duration = Duration::from_millis(100);
/// Shown in columns of their own, or only in JSON.
const NOT_DETAILS: [&str; 7] = ["v", "seq", "time", "session", "event", "prev", "stopped"];

#[derive(Args)]
pub struct Logs {
    /// Keep showing records as they are written
    #[arg(short, long)]
    follow: bool,
    /// Start with the last N records [default: all, or 20 when following]
    #[arg(short = 'n', long, value_name = "N")]
    lines: Option<usize>,
    /// Only this session's records: an id, the start of one, or a name
    #[arg(long)]
    session: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

impl Logs {
    pub fn run(self, state: &StateDir) -> Result<(), Error> {
        let only = match &self.session {
            Some(wanted) => {
                Some(Value::from(session_match::find(&audit_log::sessions(state)?, wanted)?.id.as_str()))
            }
            None => None,
        };
        let mut reader = Reader::new(state);
        let mut next = || loop {
            match reader.next()? {
                Some(record) if only.is_some() && record.get("session") != only.as_ref() => {}
                found => return Ok::<_, Error>(found),
            }
        };
        if let Some(count) = self.lines.or(self.follow.then_some(20)) {
            let mut last = VecDeque::new();
            while let Some(record) = next()? {
                last.push_back(record);
                last.drain(..last.len().saturating_sub(count));
            }
            last.iter().try_for_each(|record| self.show(record))?;
        }
        loop {
            match next()? {
                Some(record) => self.show(&record)?,
                None if self.follow => std::thread::sleep(FOLLOW_PAUSE),
                None => return Ok(()),
            }
        }
    }

    fn show(&self, record: &Record) -> Result<(), Error> {
        if self.json {
            return print_json(record);
        }
        let column = |field: &str| record.get(field).and_then(Value::as_str).unwrap_or("-");
        let details =
            record.iter().filter(|(field, value)| !NOT_DETAILS.contains(&field.as_str()) && !value.is_null());
        let details: String = details.map(|(field, value)| format!(" {field}={}", plain(value))).collect();
        print(format_args!("{} {:12} {:14}{details}", column("time"), column("session"), column("event")))
    }
}

/// A single word goes without quotes; anything else as JSON, so that it cannot pass for another field.
fn plain(value: &Value) -> String {
    match value.as_str() {
        Some(word)
            if !word.is_empty() && !word.contains(|letter: char| letter.is_whitespace() || letter == '"') =>
        {
            word.to_owned()
        }
        _ => value.to_string(),
    }
}
