//! Routes each record to its log. Every function in this module blocks.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::event::EventClass;
use super::files::Log;
use super::log_file::LogFile;
use super::queue::{Entry, MAX_QUEUED_RECORDS, Timing};
use super::refusal_counter::RefusalCounter;
use super::running_sessions::RunningSessions;
use crate::audit::SessionId;

/// Returns whether the state directory at the daemon's path still belongs to this daemon. The call may block.
pub type StateDirCheck = Arc<dyn Fn() -> bool + Send + Sync>;

/// How often records that could not be written are tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Writer {
    audit: LogWriter,
    mcp: LogWriter,
    policy: LogWriter,
    running_sessions: RunningSessions,
    /// The sessions that have had a refusal within their current window.
    refusals: HashMap<SessionId, RefusalCounter>,
}

/// Writes one log, and retries the records that failed.
struct LogWriter {
    location: Log,
    max_file_size: u64,
    owns_state_dir: StateDirCheck,
    /// Opened for the first record.
    file: Option<LogFile>,
    /// Records of completed actions that could not be written yet, oldest first.
    unwritten: VecDeque<Entry>,
}

impl Writer {
    pub fn open(state_dir: &Path, max_file_size: u64, owns_state_dir: &StateDirCheck) -> io::Result<Self> {
        let log_writer = |location| LogWriter {
            location,
            max_file_size,
            owns_state_dir: owns_state_dir.clone(),
            file: None,
            unwritten: VecDeque::new(),
        };
        let (running_sessions, missing_ends) = RunningSessions::open(state_dir)?;
        let mut audit = log_writer(Log::audit(state_dir));
        audit.file = Some(LogFile::open(&audit.location, max_file_size)?);
        audit.unwritten.extend(missing_ends);
        let (mcp, policy) = (log_writer(Log::mcp(state_dir)), log_writer(Log::policy(state_dir)));
        Ok(Self { audit, mcp, policy, running_sessions, refusals: HashMap::new() })
    }

    pub fn append(&mut self, entry: Entry) -> io::Result<()> {
        match (entry.class, entry.session.clone()) {
            (EventClass::Refusal, Some(id)) => {
                let counter = self.refusals.entry(id).or_insert_with(RefusalCounter::new);
                if counter.count(&entry.fields) { self.audit.append(entry) } else { Ok(()) }
            }
            (EventClass::McpCall, _) => self.mcp.append(entry),
            (EventClass::RelayRefusal, _) => self.policy.append(entry),
            (EventClass::SessionStart, Some(id)) => {
                self.audit.append(entry)?;
                self.running_sessions.started(id);
                Ok(())
            }
            (EventClass::SessionEnd, Some(ended)) => {
                self.summarize_refusals(|id, _| *id == ended);
                // A session without a start in the log has not run.
                if self.running_sessions.ended(&ended) {
                    self.audit.append(entry)
                } else {
                    self.audit.catch_up()
                }
            }
            _ => self.audit.append(entry),
        }
    }

    /// Writes the refusal counts that are due, and retries failed records. Returns when to call this again.
    pub fn catch_up(&mut self) -> Option<Instant> {
        self.summarize_refusals(|_, end| end <= Instant::now());
        // Each failure was reported when its record was first tried.
        let retry = self.retry_all_logs().is_err().then(|| Instant::now() + RETRY_INTERVAL);
        self.refusals.values().map(|counter| counter.window_end).chain(retry).min()
    }

    /// Writes all remaining records. Call this when the daemon stops.
    pub fn close(&mut self) -> io::Result<()> {
        self.summarize_refusals(|_, _| true);
        self.retry_all_logs()?;
        if (self.audit.owns_state_dir)() { self.running_sessions.close() } else { Ok(()) }
    }

    fn retry_all_logs(&mut self) -> io::Result<()> {
        // Every log is retried, even after one has failed.
        let results = [self.audit.catch_up(), self.mcp.catch_up(), self.policy.catch_up()];
        results.into_iter().collect()
    }

    /// Ends each session's window that `is_due` selects, and queues the counts of its suppressed refusals.
    fn summarize_refusals(&mut self, is_due: impl Fn(&SessionId, Instant) -> bool) {
        for (id, counter) in self.refusals.extract_if(|id, counter| is_due(id, counter.window_end)) {
            for fields in counter.into_summaries() {
                self.audit.defer(Entry::summary(id.clone(), fields));
            }
        }
    }
}

impl LogWriter {
    fn append(&mut self, entry: Entry) -> io::Result<()> {
        let written = self.catch_up().and_then(|()| self.write(&entry));
        if written.is_err() && entry.timing == Timing::After {
            self.defer(entry);
        }
        written
    }

    /// Keeps `entry` for a later [`Self::catch_up`], unless too many records are kept already.
    fn defer(&mut self, entry: Entry) {
        if self.unwritten.len() < MAX_QUEUED_RECORDS || entry.is_essential() {
            self.unwritten.push_back(entry);
        } else {
            let event = entry.event_name();
            tracing::error!("dropped a {event} record: too many records are waiting for the disk");
        }
    }

    /// Writes the deferred records in order, and stops at the first error.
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
        let file = match self.file.take() {
            Some(file) => file,
            None => LogFile::open(&self.location, self.max_file_size)?,
        };
        self.file.insert(file).append(entry.session.as_ref(), &entry.fields, entry.time)
    }
}
