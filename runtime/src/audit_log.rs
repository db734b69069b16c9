//! Reads the audit log straight from disk, so that it works with no daemon running.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind};

use airlock_actors::SessionInfo;
use airlock_actors::audit::FILE_NAME;
use airlock_sandbox::AbsPath;
use serde_json::{Map, Value};

use crate::output::say;
use crate::state_dir::StateDir;
use crate::{Context, Error};

/// One line of the log.
pub type Record = Map<String, Value>;

/// A position in the log, which may not exist yet.
pub struct Reader {
    path: AbsPath,
    file: Option<BufReader<File>>,
    line: Vec<u8>,
    lines_read: usize,
}

impl Reader {
    pub fn new(state: &StateDir) -> Self {
        Self { path: state.path.join(FILE_NAME), file: None, line: Vec::new(), lines_read: 0 }
    }

    /// The next record, or `None` if no whole one has been written yet.
    pub fn next(&mut self) -> Result<Option<Record>, Error> {
        let path = &self.path;
        let file = match &mut self.file {
            Some(file) => file,
            empty => match File::open(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                opened => empty.insert(BufReader::new(opened.context(format_args!("open {path}"))?)),
            },
        };
        loop {
            file.read_until(b'\n', &mut self.line).context(format_args!("read {path}"))?;
            if !self.line.ends_with(b"\n") {
                return Ok(None);
            }
            self.lines_read += 1;
            match serde_json::from_slice(&std::mem::take(&mut self.line)) {
                Ok(record) => return Ok(Some(record)),
                Err(_) => say(format_args!("{path}:{}: skipped a damaged line", self.lines_read)),
            }
        }
    }
}

/// Every session that the log knows, oldest first, each marked as ended.
pub fn sessions(state: &StateDir) -> Result<Vec<SessionInfo>, Error> {
    let (mut reader, mut sessions) = (Reader::new(state), Vec::new());
    while let Some(mut record) = reader.next()? {
        if record.get("event").is_some_and(|event| event == "session.start") {
            for (field, logged_as) in [("id", "session"), ("started", "time")] {
                let value = record.remove(logged_as).unwrap_or_default();
                record.insert(field.to_owned(), value);
            }
            record.insert("state".to_owned(), "ended".into());
            let place = format_args!("read {}:{}", reader.path, reader.lines_read);
            sessions.push(serde_json::from_value(record.into()).context(place)?);
        }
    }
    Ok(sessions)
}
