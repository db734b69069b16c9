//! The audit logs, and the one actor that writes them.

mod escape;
mod event;
pub mod files;
mod flood;
mod ledger;
mod log_file;
#[cfg(test)]
pub(crate) mod tests;
mod verify;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value};
use tokio::sync::oneshot;
use tokio::time::Instant;

pub use self::escape::escape_unprintable;
pub use self::event::{Ending, Event};
use self::files::Log;
use self::flood::{Flood, WINDOW};
pub(crate) use self::ledger::Ledger;
use self::log_file::LogFile;
pub use self::verify::{Verdict, verify};
use crate::SessionId;
use crate::redact::LivePatterns;
use crate::supervision::{Address, Fault, Node, Reason, Role, Service, Worker};

/// The size at which the log's file is rotated.
pub const LARGEST_FILE: u64 = 16 << 20;

/// The room in the log for the arguments of a call that runs.
pub(crate) const ROOM_IF_RUN: usize = 8 << 10;
/// And of one that is refused.
pub(crate) const ROOM_IF_REFUSED: usize = 256;

/// An event's name and fields, as they are written.
type Fields = Map<String, Value>;

pub(crate) enum AuditMessage {
    Append {
        session: Option<SessionId>,
        fields: Arc<Fields>,
        written: oneshot::Sender<io::Result<()>>,
    },
    /// Write the counts of the windows that have ended.
    CloseWindows,
}

pub(crate) struct AuditSink {
    log: LogFile,
    ledger: Ledger,
    /// Opened for its first record.
    mcp: (Log, Option<LogFile>),
    largest_file: u64,
    /// With the end of its window.
    floods: HashMap<SessionId, (Instant, Flood)>,
    has_timer: bool,
}

impl AuditSink {
    pub fn open(state_dir: &Path, largest_file: u64, ledger: &Ledger) -> Result<Self, Fault> {
        let name = Log::audit(state_dir);
        let log = LogFile::open(&name, largest_file)
            .map_err(|error| format!("cannot open {}: {error}", name.path(0).display()))?;
        Ok(Self {
            log,
            ledger: ledger.clone(),
            mcp: (Log::mcp(state_dir), None),
            largest_file,
            floods: HashMap::new(),
            has_timer: false,
        })
    }

    fn append(&mut self, session: Option<SessionId>, fields: &Fields) -> io::Result<()> {
        match (&session, fields.get("event").and_then(Value::as_str)) {
            (Some(id), Some("net.deny" | "net.ask" | "exec.deny")) => {
                let (_, flood) = self
                    .floods
                    .entry(id.clone())
                    .or_insert_with(|| (Instant::now() + WINDOW, Flood::default()));
                if !flood.admits(fields) {
                    return Ok(());
                }
            }
            (_, Some("mcp.call")) => {
                let (name, open) = &mut self.mcp;
                let log = open.take().map_or_else(|| LogFile::open(name, self.largest_file), Ok)?;
                return open.insert(log).append(None, fields);
            }
            (Some(ended), Some("session.end")) => self.write_counts(|id, _| id == ended),
            _ => {}
        }
        self.ledger.append(&mut self.log, session.as_ref(), fields)
    }

    fn write_counts(&mut self, is_due: impl Fn(&SessionId, Instant) -> bool) {
        for (id, (_, flood)) in self.floods.extract_if(|id, (end, _)| is_due(id, *end)) {
            if let Err(error) = flood.counts().try_for_each(|fields| self.log.append(Some(&id), &fields)) {
                eprintln!("airlock: cannot write the audit log: {error}");
            }
        }
    }
}

impl Worker for AuditSink {
    type Message = AuditMessage;
    const ROLE: Role = Role::AuditSink;

    async fn handle(&mut self, me: &Address<AuditMessage>, message: AuditMessage) -> Result<(), Fault> {
        match message {
            // The caller may have been stopped while it waited; the record stands all the same.
            AuditMessage::Append { session, fields, written } => {
                drop(written.send(self.append(session, &fields)))
            }
            AuditMessage::CloseWindows => {
                self.write_counts(|_, end| end <= Instant::now());
                self.has_timer = false;
            }
        }
        if !self.has_timer
            && let Some(next) = self.floods.values().map(|(end, _)| *end).min()
        {
            let sink = me.clone();
            self.has_timer = true;
            me.node().spawn(async move {
                tokio::time::sleep_until(next).await;
                // A sink that has stopped has written its counts.
                sink.tell(AuditMessage::CloseWindows).ok();
                Ok(())
            });
        }
        Ok(())
    }

    async fn finish(mut self, _: &Node, reason: &Reason) {
        self.write_counts(|_, _| true);
        // One that has failed gets a successor.
        let is_last = !matches!(reason, Reason::Failed { role: Role::AuditSink, .. });
        if let Some(Err(error)) = is_last.then(|| self.ledger.close(&mut self.log)) {
            eprintln!("airlock: cannot close the audit log: {error}");
        }
    }
}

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
