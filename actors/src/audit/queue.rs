//! The records that wait to be written, in the order in which they were added. Adding a record never blocks, so ending
//! a session never depends on the disk.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use super::event::{Event, EventClass, Fields};
use crate::audit::SessionId;

/// The most records that are kept in memory while the disk accepts none.
pub const MAX_QUEUED_RECORDS: usize = 4096;

/// Whether a record is written before or after the action that it describes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timing {
    /// The action waits for the record, and is refused if the record cannot be written.
    Before,
    /// The action happens regardless, so the record is kept until it can be written.
    After,
}

impl Timing {
    /// How long the oldest unwritten record may have waited before a caller stops waiting for its own record.
    fn max_wait(self) -> Duration {
        match self {
            Self::Before => Duration::from_secs(10),
            Self::After => Duration::from_secs(3),
        }
    }
}

/// One record that is not written yet.
pub struct Entry {
    pub session: Option<SessionId>,
    pub class: EventClass,
    pub fields: Fields,
    pub time: SystemTime,
    pub timing: Timing,
}

impl Entry {
    pub fn new(session: Option<SessionId>, event: &Event, timing: Timing) -> io::Result<Self> {
        Ok(Self { session, class: event.class(), fields: event.fields()?, time: SystemTime::now(), timing })
    }

    /// A record that counts refusals which were not written one by one.
    pub fn summary(session: SessionId, fields: Fields) -> Self {
        let time = SystemTime::now();
        Self { session: Some(session), class: EventClass::Other, fields, time, timing: Timing::After }
    }

    /// The event's name, for messages.
    pub fn event_name(&self) -> &str {
        self.fields.get("event").and_then(|event| event.as_str()).unwrap_or_default()
    }

    /// Whether the record is kept even beyond [`MAX_QUEUED_RECORDS`]. A sandbox cannot cause these events repeatedly.
    pub fn is_essential(&self) -> bool {
        matches!(self.class, EventClass::SessionRevoke | EventClass::SessionEnd)
    }
}

struct QueuedEntry {
    number: u64,
    queued_at: Instant,
    entry: Entry,
    written: oneshot::Sender<io::Result<()>>,
}

#[derive(Default)]
struct State {
    entries: VecDeque<QueuedEntry>,
    /// The number of the record that was added last.
    last_number: u64,
    /// When the record that is being written was added.
    writing_queued_at: Option<Instant>,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    /// Notified when a record is added.
    pub added: Notify,
}

impl Queue {
    /// Adds the record at once. The future only reports whether the record was written.
    pub fn add(self: &Arc<Self>, entry: Entry) -> impl Future<Output = io::Result<()>> + use<> {
        let (written, result) = oneshot::channel();
        let (queue, timing, now) = (self.clone(), entry.timing, Instant::now());
        let mut state = self.state.lock();
        let oldest =
            state.writing_queued_at.or(state.entries.front().map(|first| first.queued_at)).unwrap_or(now);
        state.last_number += 1;
        let number = state.last_number;
        if state.entries.len() < MAX_QUEUED_RECORDS || entry.is_essential() {
            state.entries.push_back(QueuedEntry { number, queued_at: now, entry, written });
            self.added.notify_one();
        } else {
            written.send(Err(io::Error::other("too many records are already waiting for the disk"))).ok();
        }
        async move {
            let Ok(result) = timeout_at(oldest + timing.max_wait(), result).await else {
                if timing == Timing::Before {
                    queue.state.lock().entries.retain(|queued| queued.number != number);
                }
                return Err(io::Error::new(ErrorKind::TimedOut, "its disk does not respond"));
            };
            result.map_err(|_| io::Error::other("its writer has failed"))?
        }
    }

    /// Passes each record to `write`, until none is left. Only one thread at a time may call this.
    pub fn drain(&self, mut write: impl FnMut(Entry) -> io::Result<()>) {
        while let Some(QueuedEntry { entry, written, .. }) = self.next() {
            // The caller may have stopped waiting. The record is written regardless.
            written.send(write(entry)).ok();
        }
    }

    fn next(&self) -> Option<QueuedEntry> {
        let mut state = self.state.lock();
        let next = state.entries.pop_front();
        state.writing_queued_at = next.as_ref().map(|next| next.queued_at);
        next
    }
}
