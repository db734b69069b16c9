//! Formats a record of the audit log as one human-readable line.

use std::collections::HashMap;

use airlock_actors::audit::{EventKind, is_overflow_summary};
use airlock_base::IoError;
use airlock_base::output::{Colour, print_coloured};
use airlock_daemon::audit_log::{Record, details, event_kind, field_text};
use serde_json::Value;

/// The classes of audit event that the output treats differently.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LineKind {
    SessionStart,
    SessionRename,
    SessionEnd,
    PolicyChange,
    Allowed,
    AwaitingDecision,
    Warning,
    RefusalOrFailure,
    Other,
}

impl LineKind {
    fn of(record: &Record) -> Self {
        let Some(kind) = event_kind(record) else { return Self::Other };
        match kind {
            EventKind::SessionStart => Self::SessionStart,
            EventKind::SessionRename => Self::SessionRename,
            EventKind::SessionEnd => Self::SessionEnd,
            EventKind::SessionAllow
            | EventKind::SessionDeny
            | EventKind::SessionGrant
            | EventKind::SessionDecline
            | EventKind::SessionReopen
            | EventKind::SessionRestart
            | EventKind::SessionReload => Self::PolicyChange,
            EventKind::NetAllow
            | EventKind::NetRequest
            | EventKind::NetInbound
            | EventKind::ExecStart
            | EventKind::ContainersStart
            | EventKind::ContainersEnd
            | EventKind::SignAllow
            | EventKind::SecretRefresh => Self::Allowed,
            EventKind::NetAsk | EventKind::SessionRequest => Self::AwaitingDecision,
            EventKind::NetObserve
            | EventKind::SessionReport
            | EventKind::PathProtect
            | EventKind::WriteHold
            | EventKind::AuditRecover => Self::Warning,
            EventKind::NetDeny
            | EventKind::ExecDeny
            | EventKind::SignDeny
            | EventKind::WriteDeny
            | EventKind::SecretStale
            | EventKind::SessionRevoke
            | EventKind::SessionLimit
            | EventKind::ActorRestart
            | EventKind::AccessError
            | EventKind::NotifyFail
            | EventKind::PasskeyRefuse
            | EventKind::ChannelRefuse => Self::RefusalOrFailure,
            _ => Self::Other,
        }
    }

    fn colour(self) -> Colour {
        match self {
            Self::SessionStart | Self::SessionEnd | Self::PolicyChange => Colour::Cyan,
            Self::Allowed => Colour::Green,
            Self::AwaitingDecision | Self::Warning => Colour::Yellow,
            Self::RefusalOrFailure => Colour::Red,
            Self::SessionRename | Self::Other => Colour::Plain,
        }
    }
}

/// The names of the sessions that are running at the current position in the log.
#[derive(Default)]
pub struct SessionNames {
    by_id: HashMap<String, String>,
}

impl SessionNames {
    /// Updates the names from `record`, and returns the label for its session: the name if it has one, or else the id.
    ///
    /// This must be called for every record in order, including the records that are not printed.
    pub fn update(&mut self, record: &Record) -> String {
        let id = field_text(record, "session");
        let class = LineKind::of(record);
        if matches!(class, LineKind::SessionStart | LineKind::SessionRename)
            && let Some(name) = record.get("name").and_then(Value::as_str)
        {
            self.by_id.insert(id.to_owned(), name.to_owned());
        }
        let name =
            if class == LineKind::SessionEnd { self.by_id.remove(id) } else { self.by_id.get(id).cloned() };
        name.unwrap_or_else(|| id.to_owned())
    }
}

pub fn print_record(record: &Record, session_label: &str) -> Result<(), IoError> {
    let class = LineKind::of(record);
    let hint = if class == LineKind::AwaitingDecision { decision_hint(record) } else { None };
    print_coloured(&[
        (Colour::Dim, format!("{} ", format_time(field_text(record, "time")))),
        (Colour::Plain, format!("{session_label:12} ")),
        (class.colour(), format!("{:14} ", field_text(record, "event"))),
        (Colour::Plain, details(record, &hint.unwrap_or_default())),
    ])
}

/// Shortens `2030-01-02T03:04:05.678Z` to `2030-01-02 03:04:05Z`.
fn format_time(timestamp: &str) -> String {
    match timestamp.split_once('.') {
        Some((whole_seconds, _)) => whole_seconds.replace('T', " ") + "Z",
        None => timestamp.to_owned(),
    }
}

/// The command that decides a waiting connection. A record that summarises several connections has no hint.
fn decision_hint(record: &Record) -> Option<String> {
    if is_overflow_summary(record) {
        return None;
    }
    let host = record.get("host")?.as_str()?;
    Some(format!(" for `airlock session allow {} {host}`, or `deny`", field_text(record, "session")))
}
