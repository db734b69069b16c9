//! The decisions in the audit log, as the page's feed shows them.

use std::collections::VecDeque;
use std::sync::Arc;

use airlock_actors::unblock;
use airlock_base::StateDir;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::audit_log::words::{details, text};
use crate::audit_log::{Reader, Record};

/// How much of the log a new page is shown.
const TAIL: u64 = 128 << 10;
/// Of more records than this at once, the page gets the newest.
const MOST_AT_ONCE: usize = 200;
const SHOWN: [&str; 7] = ["net.", "exec.", "secret.", "session.", "path.", "passkey.", "channel."];
const NOT_SHOWN: [&str; 3] = ["session.attach", "session.detach", "session.send"];

pub struct Feed(Arc<Mutex<Reader>>);

impl Feed {
    pub async fn new(state: &StateDir) -> Result<Self, String> {
        let state = state.clone();
        let reader = unblock(move || Reader::at_the_tail(&state, TAIL)).await;
        Ok(Self(Arc::new(Mutex::new(reader.map_err(|error| error.to_string())?))))
    }

    /// A message with what has been logged since the last, if anything has: of all sessions, or `only` of those.
    pub async fn news(&mut self, only: Option<Vec<Value>>) -> Result<Option<Value>, String> {
        let reader = self.0.clone();
        let read = move || {
            let (mut reader, mut events) = (reader.lock(), VecDeque::new());
            while let Some(record) = reader.next().map_err(|error| error.to_string())? {
                events.extend(
                    line(&record)
                        .filter(|line| only.as_ref().is_none_or(|ids| ids.contains(&line["session"]))),
                );
                events.drain(..events.len().saturating_sub(MOST_AT_ONCE));
            }
            Ok((!events.is_empty()).then(|| json!({"type": "events", "events": events})))
        };
        unblock(read).await
    }
}

fn line(record: &Record) -> Option<Value> {
    let event = text(record, "event");
    let is_shown = SHOWN.iter().any(|start| event.starts_with(start)) && !NOT_SHOWN.contains(&event);
    is_shown.then(|| {
        json!({"time": record.get("time"), "session": record.get("session"), "event": event, "details": details(record, "")})
    })
}
