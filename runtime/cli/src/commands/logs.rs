//! `airlock daemon logs`.

use std::collections::VecDeque;
use std::time::Duration;

use airlock_base::StateDir;
use airlock_base::output::print_json;
use airlock_control::session_match;
use airlock_daemon::audit_log::{Reader, Record};
use clap::Args;
use serde_json::Value;

use super::log_line;
use super::log_line::Names;
use crate::Error;

const FOLLOW_PAUSE: Duration = Duration::from_millis(100);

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
        let only = self.session.as_deref().map(|wanted| id_of(state, wanted)).transpose()?.map(Value::from);
        let mut selection = Selection { reader: Reader::new(state), names: Names::default(), only };
        if let Some(count) = self.lines.or(self.follow.then_some(20)) {
            let (reader, has_older) = Reader::near_the_end(state)?;
            let mut last = selection.last(reader, count)?;
            if last.len() < count && has_older {
                last = selection.last(Reader::new(state), count)?;
            }
            last.iter().try_for_each(|line| self.show(line))?;
        }
        loop {
            match selection.next()? {
                Some(line) => self.show(&line)?,
                None if self.follow => std::thread::sleep(FOLLOW_PAUSE),
                None => return Ok(()),
            }
        }
    }

    fn show(&self, (record, session): &Line) -> Result<(), Error> {
        if self.json { Ok(print_json(record)?) } else { log_line::print(record, session) }
    }
}

/// Rotation may have taken a session's first record, and with it the name; the daemon knows those that still run.
fn id_of(state: &StateDir, wanted: &str) -> Result<String, Error> {
    match session_match::find(&super::session::known(state, true)?, wanted) {
        Err(unknown @ airlock_control::Error::NoSuchSession(_)) => {
            let mut reader = Reader::new(state);
            while let Some(record) = reader.next()? {
                if record.get("session").is_some_and(|id| id == wanted) {
                    return Ok(wanted.to_owned());
                }
            }
            Err(unknown.into())
        }
        found => Ok(found?.id.to_string()),
    }
}

/// A record, and what to call its session.
type Line = (Record, String);

struct Selection {
    reader: Reader,
    names: Names,
    /// The id of the one session that is wanted.
    only: Option<Value>,
}

impl Selection {
    fn next(&mut self) -> Result<Option<Line>, Error> {
        while let Some(record) = self.reader.next()? {
            let session = self.names.learn(&record);
            if self.only.is_none() || record.get("session") == self.only.as_ref() {
                return Ok(Some((record, session)));
            }
        }
        Ok(None)
    }

    /// Goes on with `reader`, and returns the last `count` lines that it has now.
    fn last(&mut self, reader: Reader, count: usize) -> Result<VecDeque<Line>, Error> {
        self.reader = reader;
        let mut last = VecDeque::new();
        while let Some(line) = self.next()? {
            last.push_back(line);
            last.drain(..last.len().saturating_sub(count));
        }
        Ok(last)
    }
}
