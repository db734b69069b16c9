//! The audit logs, and the way to them for every other actor.

mod escape;
mod event;
pub mod files;
mod flood;
mod ledger;
mod log_file;
mod sink;
#[cfg(test)]
pub(crate) mod tests;
mod verify;

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use serde_json::{Map, Value};

pub use self::escape::escape_unprintable;
pub use self::event::{Ending, Event};
pub(crate) use self::ledger::Ledger;
pub(crate) use self::sink::{AuditMessage, AuditSink};
pub use self::verify::{Verdict, verify};
use crate::SessionId;
use crate::redact::LivePatterns;
use crate::supervision::{Address, Service};

/// The size at which the log's file is rotated.
pub const LARGEST_FILE: u64 = 16 << 20;

/// The room in the log for the arguments of a call that runs.
pub(crate) const ROOM_IF_RUN: usize = 8 << 10;
/// And of one that is refused.
pub(crate) const ROOM_IF_REFUSED: usize = 256;

/// An event's name and fields, as they are written.
type Fields = Map<String, Value>;

/// The way to the audit sink, for the daemon or for one session.
#[derive(Clone)]
pub(crate) struct Audit {
    pub sink: Service<AuditMessage>,
    pub session: Option<SessionId>,
    /// Every text in a record passes these.
    pub patterns: LivePatterns,
}

impl Audit {
    pub fn new(sink: Address<AuditMessage>) -> Self {
        Self { sink: Service::new(sink), session: None, patterns: LivePatterns::default() }
    }

    pub fn for_session(&self, id: &SessionId) -> Self {
        Self { sink: self.sink.clone(), session: Some(id.clone()), patterns: LivePatterns::default() }
    }

    /// Returns once the record is written. What needs a record must not happen if this fails.
    pub async fn record(&self, event: Event) -> io::Result<()> {
        let mut fields = event.fields()?;
        fields.iter_mut().filter(|(name, _)| *name != "event").for_each(|(_, value)| self.scrub(value));
        let fields = Arc::new(fields);
        let append =
            |written| AuditMessage::Append { session: self.session.clone(), fields: fields.clone(), written };
        let failed = |error| io::Error::other(format!("cannot write the audit log: {error}"));
        self.sink.ask(append).await?.map_err(failed)
    }

    /// Records what has happened regardless. A failure goes to the daemon's own log.
    pub async fn note(&self, event: Event) {
        if let Err(error) = self.record(event).await {
            eprintln!("airlock: {error}");
        }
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
