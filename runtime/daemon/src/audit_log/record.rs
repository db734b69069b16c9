//! One record of the audit log, and the kind of event that it describes.

use serde_json::{Map, Value};
use strum::EnumString;

/// One line of the log. It is untyped, because any version of Airlock may have written it.
pub type Record = Map<String, Value>;

/// The value of a record's text field, or `-` if the record has no such text field.
pub fn field_text<'a>(record: &'a Record, field: &str) -> &'a str {
    record.get(field).and_then(Value::as_str).unwrap_or("-")
}

/// The `event` field of a record. `docs/audit-log.md` describes each event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumString)]
pub enum EventKind {
    /// `daemon.start`
    #[strum(serialize = "daemon.start")]
    DaemonStart,
    /// `actor.restart`
    #[strum(serialize = "actor.restart")]
    ActorRestart,
    /// `session.start`
    #[strum(serialize = "session.start")]
    SessionStart,
    /// `session.rename`
    #[strum(serialize = "session.rename")]
    SessionRename,
    /// `session.attach`
    #[strum(serialize = "session.attach")]
    SessionAttach,
    /// `session.detach`
    #[strum(serialize = "session.detach")]
    SessionDetach,
    /// `session.send`
    #[strum(serialize = "session.send")]
    SessionSend,
    /// `session.report`
    #[strum(serialize = "session.report")]
    SessionReport,
    /// `session.limit`
    #[strum(serialize = "session.limit")]
    SessionLimit,
    /// `session.revoke`
    #[strum(serialize = "session.revoke")]
    SessionRevoke,
    /// `session.allow`
    #[strum(serialize = "session.allow")]
    SessionAllow,
    /// `session.deny`
    #[strum(serialize = "session.deny")]
    SessionDeny,
    /// `session.reload`
    #[strum(serialize = "session.reload")]
    SessionReload,
    /// `setup.step`
    #[strum(serialize = "setup.step")]
    SetupStep,
    /// `session.end`
    #[strum(serialize = "session.end")]
    SessionEnd,
    /// `net.allow`
    #[strum(serialize = "net.allow")]
    NetAllow,
    /// `net.observe`
    #[strum(serialize = "net.observe")]
    NetObserve,
    /// `net.request`
    #[strum(serialize = "net.request")]
    NetRequest,
    /// `net.inbound`
    #[strum(serialize = "net.inbound")]
    NetInbound,
    /// `net.ask`
    #[strum(serialize = "net.ask")]
    NetAsk,
    /// `net.deny`
    #[strum(serialize = "net.deny")]
    NetDeny,
    /// `exec.start`
    #[strum(serialize = "exec.start")]
    ExecStart,
    /// `exec.end`
    #[strum(serialize = "exec.end")]
    ExecEnd,
    /// `exec.deny`
    #[strum(serialize = "exec.deny")]
    ExecDeny,
    /// `secret.refresh`
    #[strum(serialize = "secret.refresh")]
    SecretRefresh,
    /// `secret.stale`
    #[strum(serialize = "secret.stale")]
    SecretStale,
    /// `access.reload`
    #[strum(serialize = "access.reload")]
    AccessReload,
    /// `access.error`
    #[strum(serialize = "access.error")]
    AccessError,
    /// `passkey.register`
    #[strum(serialize = "passkey.register")]
    PasskeyRegister,
    /// `passkey.accept`
    #[strum(serialize = "passkey.accept")]
    PasskeyAccept,
    /// `passkey.refuse`
    #[strum(serialize = "passkey.refuse")]
    PasskeyRefuse,
    /// `passkey.change`
    #[strum(serialize = "passkey.change")]
    PasskeyChange,
    /// `channel.refuse`
    #[strum(serialize = "channel.refuse")]
    ChannelRefuse,
    /// `relay.refuse`
    #[strum(serialize = "relay.refuse")]
    RelayRefuse,
    /// `mcp.call`
    #[strum(serialize = "mcp.call")]
    McpCall,
    /// `audit.recover`
    #[strum(serialize = "audit.recover")]
    AuditRecover,
    /// `path.protect`
    #[strum(serialize = "path.protect")]
    PathProtect,
    /// An event that this version of Airlock does not know, or a record without an event.
    #[strum(disabled)]
    Unknown,
}

impl EventKind {
    /// Parses the `event` field of `record`.
    pub fn of(record: &Record) -> Self {
        field_text(record, "event").parse().unwrap_or(Self::Unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_that_is_missing_or_not_known_is_unknown() {
        let kind = |json| EventKind::of(&serde_json::from_str(json).unwrap());
        assert_eq!(kind(r#"{"event": "net.deny"}"#), EventKind::NetDeny);
        for json in [r#"{"event": "net.later"}"#, r#"{"event": 1}"#, "{}"] {
            assert_eq!(kind(json), EventKind::Unknown);
        }
    }
}
