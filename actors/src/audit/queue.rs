//! The records that wait for the disk, in the order in which they were made. Adding one never blocks, so nothing that
//! ends a session depends on the disk.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use super::Fields;
use crate::SessionId;

/// The most records that are kept in memory for a disk that takes none.
pub const MOST_WAITING: usize = 4096;

/// How a record relates to what it describes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timing {
    /// The action waits for the record, and is refused if that cannot be written.
    Before,
    /// The action happens regardless, so the record is kept until it can be written.
    After,
}

impl Timing {
    /// How long the log may be behind before callers stop waiting for it.
    fn patience(self) -> Duration {
        Duration::from_secs(if self == Self::Before { 10 } else { 3 })
    }
}

/// One record that is not written yet.
pub struct Entry {
    pub session: Option<SessionId>,
    pub fields: Fields,
    pub time: SystemTime,
    pub timing: Timing,
}

impl Entry {
    pub fn new(session: Option<SessionId>, fields: Fields, timing: Timing) -> Self {
        Self { session, fields, time: SystemTime::now(), timing }
    }

    pub fn event(&self) -> &str {
        self.fields.get("event").and_then(|event| event.as_str()).unwrap_or_default()
    }

    /// Whether it is kept even past [`MOST_WAITING`]. No sandbox can repeat these.
    pub fn is_essential(&self) -> bool {
        matches!(self.event(), "session.revoke" | "session.end")
    }
}

struct Waiting {
    number: u64,
    since: Instant,
    entry: Entry,
    written: oneshot::Sender<io::Result<()>>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Waiting>,
    added: u64,
    /// When the record that is being written was added.
    writing_since: Option<Instant>,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    pub added: Notify,
}

impl Queue {
    /// Adds the record at once. The future only tells whether it was written.
    pub fn add(&self, entry: Entry) -> impl Future<Output = io::Result<()>> + use<'_> {
        let ((written, result), timing, now) = (oneshot::channel(), entry.timing, Instant::now());
        let mut state = self.state.lock();
        let oldest = state.writing_since.or(state.waiting.front().map(|first| first.since)).unwrap_or(now);
        state.added += 1;
        let number = state.added;
        if state.waiting.len() < MOST_WAITING || entry.is_essential() {
            state.waiting.push_back(Waiting { number, since: now, entry, written });
            self.added.notify_one();
        } else {
            written.send(Err(io::Error::other("too many records wait for its disk already"))).ok();
        }
        async move {
            let Ok(result) = timeout_at(oldest + timing.patience(), result).await else {
                if timing == Timing::Before {
                    self.state.lock().waiting.retain(|waiting| waiting.number != number);
                }
                return Err(io::Error::new(ErrorKind::TimedOut, "its disk does not answer"));
            };
            result.map_err(|_| io::Error::other("its writer has failed"))?
        }
    }

    /// Passes each record to `write`, until none is left. Only one thread at a time may call this.
    pub fn drain(&self, mut write: impl FnMut(Entry) -> io::Result<()>) {
        while let Some(Waiting { entry, written, .. }) = self.next() {
            // The caller may have stopped waiting; the record stands all the same.
            written.send(write(entry)).ok();
        }
    }

    fn next(&self) -> Option<Waiting> {
        let mut state = self.state.lock();
        let next = state.waiting.pop_front();
        state.writing_since = next.as_ref().map(|next| next.since);
        next
    }
}
