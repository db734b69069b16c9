//! The daemon's own errors, on its standard error. That is usually a file in the state directory, where `eprintln!` would
//! block on a disk that hangs, and panic on one that is full. So a thread writes the lines.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Further lines are counted, not kept.
const MOST_WAITING: usize = 1000;

static QUEUE: Mutex<Queue> = Mutex::new(Queue { lines: VecDeque::new(), dropped: 0, has_writer: false });
static WRITER_ENDED: Condvar = Condvar::new();

struct Queue {
    lines: VecDeque<String>,
    dropped: u64,
    has_writer: bool,
}

/// Adds a line, without waiting for it to be written.
pub fn write(message: impl Display) {
    let line = format!("airlock: {message}\n");
    let mut queue = QUEUE.lock();
    if queue.lines.len() < MOST_WAITING {
        queue.lines.push_back(line);
    } else {
        queue.dropped += 1;
    }
    // If no thread can be started, the next line tries again.
    queue.has_writer =
        queue.has_writer || std::thread::Builder::new().name("airlock-log".into()).spawn(write_all).is_ok();
}

/// Blocks until every line has been written, or for `limit`.
pub fn flush(limit: Duration) {
    WRITER_ENDED.wait_while_for(&mut QUEUE.lock(), |queue| queue.has_writer, limit);
}

fn write_all() {
    while let Some(line) = next_line() {
        // There is nowhere left to report this failure.
        io::stderr().write_all(line.as_bytes()).ok();
    }
}

fn next_line() -> Option<String> {
    let mut queue = QUEUE.lock();
    let line = queue.lines.pop_front().or_else(|| match std::mem::take(&mut queue.dropped) {
        0 => None,
        dropped => Some(format!("airlock: {dropped} more lines came while this log could not be written\n")),
    });
    if line.is_none() {
        queue.has_writer = false;
        WRITER_ENDED.notify_all();
    }
    line
}
