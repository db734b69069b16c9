//! The handle through which every other actor adds records.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::Value;

use super::event::Event;
use super::queue::{Entry, Timing};
use super::session_id::SessionId;
use super::sink::{AuditSink, Logs};
use crate::redact::LivePatterns;

/// The most bytes of arguments that are logged for a call of a tool that runs.
pub(crate) const MAX_LOGGED_ARGUMENTS: usize = 8 << 10;
/// The most bytes of arguments that are logged for a call that is denied.
pub(crate) const MAX_LOGGED_DENIED_ARGUMENTS: usize = 256;

/// Describes the error of a record that could not be written, with advice for the user.
pub fn describe_write_error(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::TimedOut => format!("{error}; check the file system of the state directory"),
        _ => format!("{error}; make room in the state directory"),
    }
}

/// A handle that adds records to the audit logs, for the daemon or for one session.
#[derive(Clone)]
pub(crate) struct Audit {
    logs: Arc<Logs>,
    pub session: Option<SessionId>,
    /// The secrets that are redacted from every string in a record.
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

    /// Completes when the record is written. If this fails, the recorded action must not happen.
    pub async fn record(&self, event: Event) -> io::Result<()> {
        self.enqueue(event, Timing::Before).await
    }

    /// Records an action that happens regardless. The record is queued at once, and stays queued until it is written.
    /// The future waits a few seconds at most, and its error explains why the record is not written yet.
    pub fn record_after(&self, event: Event) -> impl Future<Output = io::Result<()>> + use<> {
        self.enqueue(event, Timing::After)
    }

    /// Like [`Self::record_after`], but an error goes to the daemon's own log.
    pub fn record_or_log(&self, event: Event) -> impl Future<Output = ()> + use<> {
        self.record_after(event).map(|written| written.unwrap_or_else(|error| tracing::error!("{error}")))
    }

    fn enqueue(&self, event: Event, timing: Timing) -> impl Future<Output = io::Result<()>> + use<> {
        let queued = Entry::new(self.session.clone(), &event, timing).map(|mut entry| {
            for (_, value) in entry.fields.iter_mut().filter(|(name, _)| *name != "event") {
                self.redact(value);
            }
            self.logs.queue.add(entry)
        });
        let with_context =
            |error: io::Error| io::Error::new(error.kind(), format!("cannot write the audit log: {error}"));
        async move { queued?.await.map_err(with_context) }
    }

    /// A call's arguments for a record: redacted, and then truncated to about `max_bytes` of JSON, so that a few calls
    /// cannot fill the log.
    pub fn arguments(&self, args: &[OsString], mut max_bytes: usize) -> Vec<String> {
        let mut logged = Vec::new();
        for (index, arg) in args.iter().enumerate() {
            let arg = self.patterns.redact(arg);
            if let Some(end) = truncation_point(&arg, &mut max_bytes) {
                logged.push(format!("{}[cut, with {} more arguments]", &arg[..end], args.len() - index - 1));
                break;
            }
            logged.push(arg);
        }
        logged
    }

    fn redact(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.patterns.redact(&*text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact(item)),
            Value::Object(fields) => fields.values_mut().for_each(|item| self.redact(item)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}

/// Deducts the size of `arg` in JSON from `budget`. Returns where to truncate `arg` if it does not fit.
fn truncation_point(arg: &str, budget: &mut usize) -> Option<usize> {
    for (index, character) in arg.char_indices() {
        let size = if matches!(character, ' '..='~') { 1 } else { "\\u0000".len() };
        let Some(remaining) = budget.checked_sub(size) else { return Some(index) };
        *budget = remaining;
    }
    let Some(remaining) = budget.checked_sub("\"\",".len()) else { return Some(arg.len()) };
    *budget = remaining;
    None
}
