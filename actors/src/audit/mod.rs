//! The audit logs, and the way to them for every other actor.

mod event;
pub mod files;
mod flood;
mod ledger;
mod log_file;
mod queue;
mod sink;
#[cfg(test)]
pub(crate) mod tests;
mod verify;
mod writer;

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::{Map, Value};

pub use self::event::{Ending, Event};
use self::queue::{Entry, Timing};
pub(crate) use self::sink::{AuditSink, Logs};
pub use self::verify::{Verdict, verify};
use crate::SessionId;
use crate::redact::LivePatterns;

/// The size at which the log's file is rotated.
pub const LARGEST_FILE: u64 = 16 << 20;

/// The room in the log for the arguments of a call that runs.
pub(crate) const ROOM_IF_RUN: usize = 8 << 10;
/// And of one that is refused.
pub(crate) const ROOM_IF_REFUSED: usize = 256;

/// The error of a record that could not be written, with the next step.
pub fn with_advice(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::TimedOut => format!("{error}; check the file system of the state directory"),
        _ => format!("{error}; make room in the state directory"),
    }
}

/// An event's name and fields, as they are written.
type Fields = Map<String, Value>;

/// The way to the audit sink, for the daemon or for one session.
#[derive(Clone)]
pub(crate) struct Audit {
    logs: Arc<Logs>,
    pub session: Option<SessionId>,
    /// Every text in a record passes these.
    pub patterns: LivePatterns,
}

impl Audit {
    pub fn new(logs: Arc<Logs>) -> Self {
        Self { logs, session: None, patterns: LivePatterns::default() }
    }

    pub fn for_session(&self, id: &SessionId) -> Self {
        Self { session: Some(id.clone()), ..Self::new(self.logs.clone()) }
    }

    /// A new actor to write these logs.
    pub fn sink(&self) -> AuditSink {
        AuditSink(self.logs.clone())
    }

    /// Returns once the record is written. What needs a record must not happen if this fails.
    pub async fn record(&self, event: Event) -> io::Result<()> {
        self.add(event, Timing::Before).await
    }

    /// Records what happens regardless. The record is queued at once, and stays queued until the disk takes it. The future
    /// waits a few seconds at most, and its error says why the record is not written yet.
    pub fn record_after(&self, event: Event) -> impl Future<Output = io::Result<()>> + use<'_> {
        self.add(event, Timing::After)
    }

    /// The same, with the error going to the daemon's own log.
    pub fn note(&self, event: Event) -> impl Future<Output = ()> + use<'_> {
        self.record_after(event).map(|written| written.unwrap_or_else(|error| tracing::error!("{error}")))
    }

    fn add(&self, event: Event, timing: Timing) -> impl Future<Output = io::Result<()>> + use<'_> {
        let added = event.fields().map(|mut fields| {
            fields.iter_mut().filter(|(name, _)| *name != "event").for_each(|(_, value)| self.scrub(value));
            self.logs.queue.add(Entry::new(self.session.clone(), fields, timing))
        });
        let failed =
            |error: io::Error| io::Error::new(error.kind(), format!("cannot write the audit log: {error}"));
        async move { added?.await.map_err(failed) }
    }

    /// A call's arguments for a record: redacted, and then cut to about `room` bytes as they are written, so that no
    /// few calls can fill the log.
    pub fn arguments(&self, args: &[OsString], mut room: usize) -> Vec<String> {
        let mut shown = Vec::new();
        for (index, arg) in args.iter().enumerate() {
            let arg = self.patterns.scrub(arg);
            let mut fits = |size: usize| room.checked_sub(size).map(|left| room = left).is_some();
            let end = arg.find(|letter| !fits(if matches!(letter, ' '..='~') { 1 } else { "\\u0000".len() }));
            if let Some(end) = end.or_else(|| (!fits("\"\",".len())).then_some(arg.len())) {
                shown.push(format!("{}[cut, with {} more arguments]", &arg[..end], args.len() - index - 1));
                break;
            }
            shown.push(arg);
        }
        shown
    }

    fn scrub(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.patterns.scrub(&*text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.scrub(item)),
            Value::Object(fields) => fields.values_mut().for_each(|item| self.scrub(item)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}
