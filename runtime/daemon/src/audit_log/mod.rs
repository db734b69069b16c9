//! Reads the audit log straight from disk, so that it works with no daemon running.

pub mod words;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::os::unix::fs::MetadataExt;

use airlock_actors::SessionInfo;
use airlock_actors::audit::files;
use airlock_actors::audit::files::{Log, Part};
use airlock_base::output::print_notice;
use airlock_base::{AbsPath, Context, StateDir};
use serde_json::{Map, Value};

use crate::Error;

/// One line of the log.
pub type Record = Map<String, Value>;

/// A position in the log, which may not exist yet, and may be rotated at any time.
pub struct Reader {
    folder: AbsPath,
    current: Option<Position>,
    newer: VecDeque<Part>,
}

struct Position {
    name: String,
    inode: u64,
    file: BufReader<File>,
    lines_read: usize,
}

impl Reader {
    /// At the oldest record.
    pub fn new(state: &StateDir) -> Self {
        Self { folder: state.path.clone(), current: None, newer: VecDeque::new() }
    }

    /// At the start of the last file but one. Says also whether there are older files.
    pub fn near_the_end(state: &StateDir) -> Result<(Self, bool), Error> {
        let mut reader = Self::new(state);
        reader.look_for_newer().context(format_args!("read the audit log in {}", state.path))?;
        let skipped = reader.newer.drain(..reader.newer.len().saturating_sub(2)).count();
        Ok((reader, skipped > 0))
    }

    /// At the first whole record in the last `bytes` of the newest file.
    pub fn at_the_tail(state: &StateDir, bytes: u64) -> Result<Self, Error> {
        let mut reader = Self::new(state);
        let mut seek = || {
            reader.look_for_newer()?;
            reader.current = std::mem::take(&mut reader.newer).pop_back().map(Position::new);
            let Some(Position { file, .. }) = &mut reader.current else { return Ok(()) };
            let start = file.get_ref().metadata()?.len().saturating_sub(bytes);
            if file.seek(io::SeekFrom::Start(start))? > 0 {
                file.skip_until(b'\n')?;
            }
            io::Result::Ok(())
        };
        seek().context(format_args!("read the audit log in {}", state.path))?;
        Ok(reader)
    }

    /// The next record, or `None` if no whole one has been written yet.
    pub fn next(&mut self) -> Result<Option<Record>, Error> {
        Ok(self.advance().context(format_args!("read the audit log in {}", self.folder))?)
    }

    fn advance(&mut self) -> io::Result<Option<Record>> {
        loop {
            if let Some(record) = self.current.as_mut().map(Position::next).transpose()?.flatten() {
                return Ok(Some(record));
            }
            if let Some(part) = self.newer.pop_front() {
                self.current = Some(Position::new(part));
            } else if !self.look_for_newer()? {
                return Ok(None);
            }
            // Having found a newer file, this one is read to its end once more: it can grow no further.
        }
    }

    fn look_for_newer(&mut self) -> io::Result<bool> {
        let inode = self.current.as_ref().map(|current| current.inode);
        if inode.is_some()
            && Log::audit(&self.folder).path(0).metadata().ok().map(|found| found.ino()) == inode
        {
            return Ok(false);
        }
        let parts = files::open_all(&Log::audit(&self.folder))?;
        let read = parts.iter().position(|part| Some(part.inode) == inode).map_or(0, |index| index + 1);
        self.newer = parts.into_iter().skip(read).collect();
        Ok(!self.newer.is_empty())
    }
}

impl Position {
    fn new(Part { path, file, inode }: Part) -> Self {
        Self { name: path.display().to_string(), inode, file: BufReader::new(file), lines_read: 0 }
    }

    fn next(&mut self) -> io::Result<Option<Record>> {
        loop {
            let mut line = Vec::new();
            self.file.read_until(b'\n', &mut line)?;
            if !line.ends_with(b"\n") {
                // The daemon may yet finish that line, or cut it off; and the user may have emptied the file.
                let start = self.file.stream_position()? - line.len() as u64;
                let is_there = start <= self.file.get_ref().metadata()?.len();
                return self.file.seek(io::SeekFrom::Start(if is_there { start } else { 0 })).map(|_| None);
            }
            self.lines_read += 1;
            match serde_json::from_slice(&line) {
                Ok(record) => return Ok(Some(record)),
                Err(_) => {
                    print_notice(format_args!("{}:{}: skipped a damaged line", self.name, self.lines_read))
                }
            }
        }
    }
}

/// Every session that the log knows, oldest first, each marked as ended.
pub fn sessions(state: &StateDir) -> Result<Vec<SessionInfo>, Error> {
    let (mut reader, mut sessions) = (Reader::new(state), Vec::<SessionInfo>::new());
    while let Some(mut record) = reader.next()? {
        let [event, id, seq] =
            ["event", "session", "seq"].map(|field| record.remove(field).unwrap_or_default());
        let unreadable = format_args!("read record {seq} of the audit log");
        let mut take = |field| record.remove(field).unwrap_or_default();
        let is_it = |session: &&mut SessionInfo| id == session.id.as_str();
        match event.as_str() {
            Some("session.start") => {
                let started = take("time");
                record.extend(
                    [("id", id), ("started", started), ("state", "ended".into())]
                        .map(|(field, value)| (field.to_owned(), value)),
                );
                sessions.push(serde_json::from_value(record.into()).context(unreadable)?);
            }
            Some("session.rename") => {
                let name: Option<_> = serde_json::from_value(take("name")).context(unreadable)?;
                sessions
                    .iter_mut()
                    .rfind(is_it)
                    .into_iter()
                    .zip(name)
                    .for_each(|(session, name)| session.name = Some(name));
            }
            Some("session.end") => {
                let status = serde_json::from_value(take("status")).context(unreadable)?;
                sessions.iter_mut().rfind(is_it).into_iter().for_each(|session| session.status = status);
            }
            _ => {}
        }
    }
    Ok(sessions)
}
