//! Tracks the sessions that have a start record and no end record, so that each gets an end record even if the daemon
//! is killed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::files::{self, Log};
use super::queue::{Entry, Timing};
use super::{EndDetails, Event, EventKind};
use crate::audit::SessionId;

/// An empty file that exists while a daemon runs. The daemon removes it when it stops, unless a session lacks its end
/// record.
const MARKER_FILE: &str = "audit.open";

/// The parts of a stored record that show which sessions are running.
#[derive(Deserialize)]
struct StoredRecord {
    event: String,
    session: Option<SessionId>,
}

pub struct RunningSessions {
    marker: PathBuf,
    ids: BTreeSet<SessionId>,
}

impl RunningSessions {
    /// Creates the marker file. Also returns an end record for each session that the previous daemon left without one.
    pub fn open(state_dir: &Path) -> io::Result<(Self, Vec<Entry>)> {
        let running_sessions = Self { marker: state_dir.join(MARKER_FILE), ids: BTreeSet::new() };
        match File::options().write(true).create_new(true).mode(0o600).open(&running_sessions.marker) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let event = Event::SessionEnd(EndDetails::with_lost_daemon());
                let sessions = sessions_without_end(&Log::audit(state_dir))?;
                let ends = sessions.into_iter().map(|id| Entry::new(Some(id), &event, Timing::After));
                Ok((running_sessions, ends.collect::<io::Result<_>>()?))
            }
            Err(error) => Err(error),
            Ok(_) => Ok((running_sessions, Vec::new())),
        }
    }

    pub fn started(&mut self, session: SessionId) {
        self.ids.insert(session);
    }

    /// Returns whether the session had a start record.
    pub fn ended(&mut self, session: &SessionId) -> bool {
        self.ids.remove(session)
    }

    /// Call this when the daemon stops, after all its records are written.
    pub fn close(&self) -> io::Result<()> {
        if self.ids.is_empty() { fs::remove_file(&self.marker) } else { Ok(()) }
    }
}

/// The sessions that have a start record in `log` and no end record.
///
/// A daemon writes the missing end records before its `daemon.start`, so the files older than the last `daemon.start`
/// are not read.
fn sessions_without_end(log: &Log) -> io::Result<BTreeSet<SessionId>> {
    let (mut started, mut ended) = (BTreeSet::new(), BTreeSet::new());
    for open_file in files::open_all(log)?.into_iter().rev() {
        let mut has_daemon_start = false;
        for line in BufReader::new(open_file.file).split(b'\n') {
            // `audit verify` reports a line that is not a record.
            let Ok(StoredRecord { event, session }) = serde_json::from_slice(&line?) else { continue };
            // The files are read newest first, so an end can be seen before its start.
            match (event.parse(), session) {
                (Ok(EventKind::DaemonStart), _) => has_daemon_start = true,
                (Ok(EventKind::SessionStart), Some(id)) if !ended.remove(&id) => _ = started.insert(id),
                (Ok(EventKind::SessionEnd), Some(id)) if !started.remove(&id) => _ = ended.insert(id),
                _ => {}
            }
        }
        if has_daemon_start {
            break;
        }
    }
    Ok(started)
}
