//! Sees to it that each session with a start in the log gets an end there, also across a full disk or a killed daemon.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;

use super::files::{self, Log};
use super::log_file::LogFile;
use super::{Ending, Event, Fields};
use crate::SessionId;

/// An empty file, which a daemon removes as it stops unless it owes an end.
const UNSETTLED: &str = "audit.open";

/// It outlives a sink that fails.
#[derive(Clone)]
pub struct Ledger {
    mark: PathBuf,
    books: Arc<Mutex<Books>>,
}

#[derive(Default)]
struct Books {
    running: BTreeSet<SessionId>,
    /// The ends that could not be written yet.
    owed: BTreeMap<SessionId, Fields>,
}

impl Ledger {
    /// Owes an end for each session that the last daemon left without one.
    pub fn open(state_dir: &Path) -> io::Result<Self> {
        let ledger = Self { mark: state_dir.join(UNSETTLED), books: Arc::default() };
        match File::options().write(true).create_new(true).mode(0o600).open(&ledger.mark) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let end = Event::SessionEnd(Ending::with_lost_daemon()).fields()?;
                ledger
                    .books()
                    .owed
                    .extend(unended(&Log::audit(state_dir))?.into_iter().map(|id| (id, end.clone())));
            }
            created => drop(created?),
        }
        Ok(ledger)
    }

    /// Writes a record, after all that is owed.
    pub(super) fn append(
        &self,
        log: &mut LogFile,
        session: Option<&SessionId>,
        fields: &Fields,
    ) -> io::Result<()> {
        let (mut books, event) = (self.books(), fields.get("event").and_then(|event| event.as_str()));
        if let (Some(id), Some("session.end")) = (session, event) {
            // Without a start it has not run.
            let end = books.running.take(id).map(|id| (id, fields.clone()));
            books.owed.extend(end);
            return books.pay(log);
        }
        books.pay(log)?;
        log.append(session, fields)?;
        books.running.extend(session.filter(|_| event == Some("session.start")).cloned());
        Ok(())
    }

    /// For a daemon that stops.
    pub(super) fn close(&self, log: &mut LogFile) -> io::Result<()> {
        let mut books = self.books();
        books.pay(log)?;
        if books.running.is_empty() { fs::remove_file(&self.mark) } else { Ok(()) }
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock()
    }
}

impl Books {
    fn pay(&mut self, log: &mut LogFile) -> io::Result<()> {
        while let Some(end) = self.owed.first_entry() {
            log.append(Some(end.key()), end.get())?;
            end.remove();
        }
        Ok(())
    }
}

/// A daemon pays what is owed before it records its start, so the files before the last such record need no reading.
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
