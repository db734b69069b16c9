//! The `tracing` subscriber of Airlock's processes. It writes each event to standard error as `airlock: MESSAGE`.
//!
//! The daemon's standard error is usually a file in the state directory. A write to that file blocks while the disk
//! hangs, so events are queued, and a thread writes them. The thread exists only while the queue has lines.

use std::collections::VecDeque;
use std::fmt::{self, Write as _};
use std::io::{self, Write};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::SetGlobalDefaultError;
use tracing::{Event, Metadata, Subscriber};

use crate::escape_unprintable;

/// Lines beyond this number are counted and dropped.
const MAX_QUEUED_LINES: usize = 1000;

static QUEUE: Mutex<Queue> = Mutex::new(Queue { lines: VecDeque::new(), dropped: 0, has_writer: false });
static WRITER_ENDED: Condvar = Condvar::new();

struct Queue {
    lines: VecDeque<String>,
    dropped: u64,
    has_writer: bool,
}

/// Installs the subscriber for this process. It starts no thread, so a process that forks may call it.
pub fn init() -> Result<(), SetGlobalDefaultError> {
    tracing::subscriber::set_global_default(StderrSubscriber)
}

/// Blocks until every queued line has been written, but no longer than `limit`.
pub fn flush(limit: Duration) {
    WRITER_ENDED.wait_while_for(&mut QUEUE.lock(), |queue| queue.has_writer, limit);
}

struct StderrSubscriber;

impl Subscriber for StderrSubscriber {
    /// Events of libraries are left out, because they could contain a header or a token.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target().starts_with("airlock")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn event(&self, event: &Event<'_>) {
        enqueue(format_line(event));
    }

    // No span is enabled, so the remaining methods have nothing to record.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

/// The text is escaped, so a path or a message from a session cannot forge a line of the log.
fn format_line(event: &Event<'_>) -> String {
    let mut text = String::new();
    event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
        // Writing to a `String` cannot fail.
        match field.name() {
            "message" => write!(text, " {value:?}").ok(),
            name => write!(text, " {name}={value:?}").ok(),
        };
    });
    format!("airlock:{}\n", escape_unprintable(&text))
}

fn enqueue(line: String) {
    let mut queue = QUEUE.lock();
    if queue.lines.len() < MAX_QUEUED_LINES {
        queue.lines.push_back(line);
    } else {
        queue.dropped += 1;
    }
    if !queue.has_writer {
        // If no thread can be started, the next event tries again.
        queue.has_writer = std::thread::Builder::new().name("airlock-log".into()).spawn(write_queued).is_ok();
    }
}

fn write_queued() {
    while let Some(line) = next_line() {
        // There is nowhere left to report a failure to write the log.
        io::stderr().write_all(line.as_bytes()).ok();
    }
}

fn next_line() -> Option<String> {
    let mut queue = QUEUE.lock();
    if let Some(line) = queue.lines.pop_front() {
        return Some(line);
    }
    let dropped = std::mem::take(&mut queue.dropped);
    if dropped > 0 {
        return Some(format!("airlock: {dropped} lines were dropped while this log could not be written\n"));
    }
    queue.has_writer = false;
    WRITER_ENDED.notify_all();
    None
}
