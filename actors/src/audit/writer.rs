//! Puts each record in the log that it belongs to. Everything here blocks.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;

use super::files::Log;
use super::flood::{Flood, WINDOW};
use super::ledger::Ledger;
use super::log_file::LogFile;
use super::queue::{Entry, MOST_WAITING, Timing};
use crate::{SessionId, StateCheck};

/// How often records that could not be written are tried again.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Writer {
    audit: Output,
    mcp: Output,
    policy: Output,
    ledger: Ledger,
    /// With the end of its window.
    floods: HashMap<SessionId, (Instant, Flood)>,
}

/// One of the logs.
struct Output {
    name: Log,
    largest_file: u64,
    owns_state_dir: StateCheck,
    /// Opened for the first record.
    file: Option<LogFile>,
    /// The records of what has happened that could not be written yet, the oldest first.
    unwritten: VecDeque<Entry>,
}

impl Writer {
    pub fn open(state_dir: &Path, largest_file: u64, owns_state_dir: &StateCheck) -> io::Result<Self> {
        let output = |name| Output {
            name,
            largest_file,
            owns_state_dir: owns_state_dir.clone(),
            file: None,
            unwritten: VecDeque::new(),
        };
        let (ledger, missed_ends) = Ledger::open(state_dir)?;
        let mut audit = output(Log::audit(state_dir));
        audit.file = Some(LogFile::open(&audit.name, largest_file)?);
        audit.unwritten.extend(missed_ends);
        let (mcp, policy) = (output(Log::mcp(state_dir)), output(Log::policy(state_dir)));
        Ok(Self { audit, mcp, policy, ledger, floods: HashMap::new() })
    }

    pub fn append(&mut self, entry: Entry) -> io::Result<()> {
        match (entry.session.clone(), entry.event()) {
            (Some(id), "net.deny" | "net.ask" | "exec.deny") => {
                let (_, flood) =
                    self.floods.entry(id).or_insert_with(|| (Instant::now() + WINDOW, Flood::default()));
                if flood.admits(&entry.fields) { self.audit.append(entry) } else { Ok(()) }
            }
            (_, "mcp.call") => self.mcp.append(entry),
            (_, "relay.refuse") => self.policy.append(entry),
            (Some(id), "session.start") => self.audit.append(entry).map(|()| self.ledger.started(id)),
            (Some(ended), "session.end") => {
                self.close_windows(|id, _| *id == ended);
                // A session without a start in the log has not run.
                if self.ledger.ended(&ended) { self.audit.append(entry) } else { self.audit.catch_up() }
            }
            _ => self.audit.append(entry),
        }
    }

    /// Writes the counts that are due and whatever could not be written before. Returns when to call this again.
    pub fn catch_up(&mut self) -> Option<Instant> {
        self.close_windows(|_, end| end <= Instant::now());
        // Each failure was reported when its record was first tried.
        let retry = self.catch_up_all().is_err().then(|| Instant::now() + RETRY_PAUSE);
        self.floods.values().map(|(end, _)| *end).chain(retry).min()
    }

    /// For a daemon that stops.
    pub fn close(&mut self) -> io::Result<()> {
        self.close_windows(|_, _| true);
        self.catch_up_all()?;
        if (self.audit.owns_state_dir)() { self.ledger.close() } else { Ok(()) }
    }

    fn catch_up_all(&mut self) -> io::Result<()> {
        [&mut self.audit, &mut self.mcp, &mut self.policy].map(Output::catch_up).into_iter().collect()
    }

    fn close_windows(&mut self, is_due: impl Fn(&SessionId, Instant) -> bool) {
        for (id, (_, flood)) in self.floods.extract_if(|id, (end, _)| is_due(id, *end)) {
            for fields in flood.counts() {
                self.audit.keep(Entry::new(Some(id.clone()), fields, Timing::After));
            }
        }
    }
}

impl Output {
    fn append(&mut self, entry: Entry) -> io::Result<()> {
        let written = self.catch_up().and_then(|()| self.write(&entry));
        if written.is_err() && entry.timing == Timing::After {
            self.keep(entry);
        }
        written
    }

    fn keep(&mut self, entry: Entry) {
        if self.unwritten.len() < MOST_WAITING || entry.is_essential() {
            self.unwritten.push_back(entry);
        } else {
            let event = entry.event();
            tracing::error!("dropped a {event} record: too many wait for the disk");
        }
    }

    fn catch_up(&mut self) -> io::Result<()> {
        while let Some(entry) = self.unwritten.pop_front() {
            if let Err(error) = self.write(&entry) {
                self.unwritten.push_front(entry);
                return Err(error);
            }
        }
        Ok(())
    }

    fn write(&mut self, entry: &Entry) -> io::Result<()> {
        // Another daemon may have its own log at this path by now.
        if !(self.owns_state_dir)() {
            return Err(io::Error::other("the state directory was removed or moved"));
        }
        let file = self.file.take().map_or_else(|| LogFile::open(&self.name, self.largest_file), Ok)?;
        self.file.insert(file).append(entry.session.as_ref(), &entry.fields, entry.time)
    }
}
