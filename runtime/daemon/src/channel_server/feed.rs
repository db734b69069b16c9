//! The records of the audit log that the portal shows in its event feed.

use std::collections::{HashMap, VecDeque};

use airlock_actors::audit::EventKind;
use airlock_actors::audit::files::MAX_FILE_SIZE;
use airlock_actors::unblock;
use airlock_base::{IoError, StateDir};
use serde_json::{Value, json};

use crate::audit_log::{Reader, Record, details, event_kind, field_text};

/// How many events of each [`Prominence`] the page keeps.
const MAX_EVENTS: usize = 500;
/// How much of the end of the log is read for a newly opened page. The next size is tried if one has too few events.
const TAIL_SIZES: [u64; 3] = [512 << 10, 4 << 20, 2 * MAX_FILE_SIZE];

/// The page shows routine events only on request. They are counted separately, so they never displace the others.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Prominence {
    Notable,
    Routine,
}

pub struct Feed {
    state: StateDir,
    /// `None` before the first read.
    position: Option<Position>,
}

struct Position {
    reader: Reader,
    /// The name of each session whose start has been read, until its end is read.
    names: HashMap<String, Value>,
}

/// The newest events of one read, each with its position in that read.
#[derive(Default)]
struct Events {
    notable: VecDeque<(usize, Value)>,
    routine: VecDeque<(usize, Value)>,
}

impl Feed {
    pub fn new(state: StateDir) -> Self {
        Self { state, position: None }
    }

    /// Returns the message with the records that were logged since the last call, if there are any. With
    /// `only_sessions`, the message has only the records of those session ids. `self` is taken and returned because the
    /// read runs on a blocking thread.
    pub async fn read_new(
        mut self,
        only_sessions: Option<Vec<Value>>,
    ) -> Result<(Self, Option<Value>), IoError> {
        unblock(move || {
            let events = match &mut self.position {
                Some(position) => position.read(only_sessions.as_deref())?,
                None => self.read_tail(only_sessions.as_deref())?,
            };
            Ok((self, events.into_message()))
        })
        .await
    }

    fn read_tail(&mut self, only_sessions: Option<&[Value]>) -> Result<Events, IoError> {
        let mut events = Events::default();
        for size in TAIL_SIZES {
            let (reader, has_older_records) = Reader::from_tail(&self.state, size)?;
            events = self.position.insert(Position { reader, names: HashMap::new() }).read(only_sessions)?;
            if events.notable.len() == MAX_EVENTS || !has_older_records {
                break;
            }
        }
        Ok(events)
    }
}

impl Position {
    fn read(&mut self, only_sessions: Option<&[Value]>) -> Result<Events, IoError> {
        let (mut events, mut index) = (Events::default(), 0);
        while let Some(record) = self.reader.next_record()? {
            let Some(kind) = event_kind(&record) else { continue };
            let name = self.session_name(kind, &record);
            let session = record.get("session").unwrap_or(&Value::Null);
            if let Some(prominence) = prominence(kind, &record)
                && only_sessions.is_none_or(|ids| ids.contains(session))
            {
                index += 1;
                events.add(index, prominence, feed_event(kind, &record, name, prominence));
            }
        }
        Ok(events)
    }

    /// The name of the record's session. Call this for every record, in order.
    fn session_name(&mut self, kind: EventKind, record: &Record) -> Option<Value> {
        let id = field_text(record, "session");
        if let (EventKind::SessionStart | EventKind::SessionRename, Some(name)) = (kind, record.get("name")) {
            self.names.insert(id.to_owned(), name.clone());
        }
        if kind == EventKind::SessionEnd { self.names.remove(id) } else { self.names.get(id).cloned() }
    }
}

impl Events {
    fn add(&mut self, index: usize, prominence: Prominence, event: Value) {
        let events = if prominence == Prominence::Routine { &mut self.routine } else { &mut self.notable };
        if events.len() == MAX_EVENTS {
            events.pop_front();
        }
        events.push_back((index, event));
    }

    fn into_message(self) -> Option<Value> {
        let mut events = Vec::from_iter(self.notable.into_iter().chain(self.routine));
        events.sort_by_key(|(index, _)| *index);
        let events = Vec::from_iter(events.into_iter().map(|(_, event)| event));
        (!events.is_empty()).then(|| json!({"type": "events", "events": events}))
    }
}

fn feed_event(kind: EventKind, record: &Record, name: Option<Value>, prominence: Prominence) -> Value {
    json!({
        "time": record.get("time"),
        "session": record.get("session"),
        "name": name,
        "event": field_text(record, "event"),
        "details": describe(kind, record),
        "routine": prominence == Prominence::Routine,
    })
}

/// Like [`details`], but without the names of the fields where the page's label for the event says enough.
fn describe(kind: EventKind, record: &Record) -> String {
    use EventKind::*;
    let text = |field| field_text(record, field);
    match kind {
        SessionAllow | SessionDeny => text("host").to_owned(),
        SessionGrant | SessionDecline | SessionReopen => format!("{} {}", text("kind"), text("value")),
        SessionRequest => format!("{} {}, saying {:?}", text("kind"), text("value"), text("reason")),
        SessionReport => {
            let notes = record.get("notes").and_then(Value::as_array).into_iter().flatten();
            Vec::from_iter(notes.filter_map(Value::as_str)).join(". ")
        }
        WriteDeny if !record.contains_key("tool") => format!("{} ({})", text("path"), text("rule")),
        WriteHold => format!("{} ({})", text("path"), text("why")),
        _ => details(record, ""),
    }
}

/// Returns `None` for the events that the feed leaves out.
#[rustfmt::skip]
fn prominence(kind: EventKind, record: &Record) -> Option<Prominence> {
    use EventKind::*;
    match kind {
        // An agent retries its telemetry all the time.
        NetDeny if record.contains_key("quiet") => None,
        NetAllow | NetRequest | NetInbound | SecretRefresh => Some(Prominence::Routine),
        SessionStart | SessionRename | SessionReport | SessionLimit | SessionRevoke | SessionAllow | SessionDeny
        | SessionRequest | SessionGrant | SessionDecline | SessionReopen | SessionRestart
        | SessionReload | SessionEnd | NetObserve | NetAsk | NetDeny
        | ExecStart | ExecEnd | ExecDeny | SecretStale | PathProtect | WriteDeny | WriteHold
        | PasskeyRegister | PasskeyAccept | PasskeyRefuse | PasskeyChange | ChannelRefuse | LoginOpen
        | SignAllow | SignDeny | NotifyFail | ContainersStart | ContainersEnd => Some(Prominence::Notable),
        DaemonStart | ActorRestart | SessionAttach | SessionDetach | SessionSend | SetupStep | AccessReload
        | AccessError | RelayRefuse | McpCall | AuditRecover | SessionPaste => None,
    }
}
