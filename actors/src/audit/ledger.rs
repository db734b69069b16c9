//! Tracks the sessions that have a start in the log and no end, so that each gets one even if the daemon is killed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::files::{self, Log};
use super::queue::{Entry, Timing};
use super::{Ending, Event};
use crate::SessionId;

/// An empty file, which a daemon removes as it stops unless a session lacks its end.
const UNSETTLED: &str = "audit.open";

pub struct Ledger {
    mark: PathBuf,
    running: BTreeSet<SessionId>,
}

impl Ledger {
    /// Also returns an end for each session that the last daemon left without one.
    pub fn open(state_dir: &Path) -> io::Result<(Self, Vec<Entry>)> {
        let ledger = Self { mark: state_dir.join(UNSETTLED), running: BTreeSet::new() };
        match File::options().write(true).create_new(true).mode(0o600).open(&ledger.mark) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let fields = Event::SessionEnd(Ending::with_lost_daemon()).fields()?;
                let end = |id| Entry::new(Some(id), fields.clone(), Timing::After);
                Ok((ledger, unended(&Log::audit(state_dir))?.into_iter().map(end).collect()))
            }
            created => created.map(|_| (ledger, Vec::new())),
        }
    }

    pub fn started(&mut self, session: SessionId) {
        self.running.insert(session);
    }

    /// Says whether the session had started.
    pub fn ended(&mut self, session: &SessionId) -> bool {
        self.running.remove(session)
    }

    /// For a daemon that stops, once all its records are written.
    pub fn close(&self) -> io::Result<()> {
        if self.running.is_empty() { fs::remove_file(&self.mark) } else { Ok(()) }
    }
}

/// A daemon writes the missed ends before its `daemon.start`, so the files before the last such record need no reading.
fn unended(log: &Log) -> io::Result<BTreeSet<SessionId>> {
    #[derive(Deserialize)]
    struct Record {
        event: String,
        session: Option<SessionId>,
    }
    let (mut started, mut ended) = (BTreeSet::new(), BTreeSet::new());
    for part in files::open_all(log)?.into_iter().rev() {
        let mut has_daemon_start = false;
        for line in BufReader::new(part.file).split(b'\n') {
            // `audit verify` names a line that is no record.
            let Ok(Record { event, session }) = serde_json::from_slice(&line?) else { continue };
            match (event.as_str(), session) {
                ("daemon.start", _) => has_daemon_start = true,
                ("session.start", Some(id)) if !ended.remove(&id) => drop(started.insert(id)),
                ("session.end", Some(id)) if !started.remove(&id) => drop(ended.insert(id)),
                _ => {}
            }
        }
        if has_daemon_start {
            break;
        }
    }
    Ok(started)
}
