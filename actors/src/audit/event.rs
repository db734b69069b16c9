//! The events that the audit logs record. Their names and fields are a stored format: add to them, but never change
//! them.

use std::io;
use std::net::IpAddr;

use airlock_policy::spec::SessionName;
use serde::Serialize;
use serde_json::{Map, Value};
use strum::{EnumDiscriminants, EnumString, IntoStaticStr};

use super::end_reason::EndReason;
use crate::outcome::Outcome;
use crate::supervision::{Node, Reason, Role};

/// An event's name and fields, as they are written.
pub(super) type Fields = Map<String, Value>;

/// How a client was attached to a terminal.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum AttachRole {
    /// The client could type.
    Controller,
    /// The client could only watch.
    Watcher,
}

/// A key of the policy's `resources` section.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ReachedLimit {
    /// The limit on CPU time.
    Cpu,
    /// The limit on memory.
    Memory,
    /// The limit on processes and threads.
    MaxPids,
}

/// Why a call of a tool was denied.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExecDenyReason {
    /// The session has no such tool.
    UnknownTool,
    /// The tool's policy rejects the arguments.
    Arguments,
    /// Too many tools are running.
    TooMany,
    /// A secret of the tool is stale or has expired.
    StaleSecret,
}

/// How a session or an exec ended.
#[derive(Debug, Clone, Serialize)]
pub struct EndDetails {
    reason: EndReason,
    status: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
    /// The roles of the actors that stopped, in order.
    stopped: Vec<Role>,
}

impl EndDetails {
    /// The end of a session whose daemon was killed.
    pub(super) fn with_lost_daemon() -> Self {
        Self {
            reason: EndReason::DaemonLost,
            status: crate::supervision::status::REFUSED,
            detail: None,
            stopped: Vec::new(),
        }
    }

    pub(crate) fn new(node: &Node, reason: &Reason, outcome: &Outcome) -> Self {
        let reason = EndReason::from(reason);
        let is_error = matches!(reason, EndReason::NotStarted | EndReason::Failed);
        let detail = outcome.notes.first().filter(|_| is_error).cloned();
        Self { reason, status: outcome.status, detail, stopped: node.stopped_roles() }
    }
}

/// One record, without the fields that every record has. `docs/audit-log.md` describes each event.
#[derive(Debug, Clone, Serialize, EnumDiscriminants)]
#[serde(untagged)]
#[strum_discriminants(name(EventKind), derive(EnumString, IntoStaticStr))]
#[strum_discriminants(doc = "The `event` field of a record.")]
#[strum_discriminants(allow(missing_docs, reason = "the manual describes each event"))]
#[allow(missing_docs, reason = "the manual describes each event and field")]
pub enum Event {
    #[strum_discriminants(strum(serialize = "daemon.start"))]
    DaemonStart { pid: u32, version: &'static str },
    #[strum_discriminants(strum(serialize = "actor.restart"))]
    ActorRestart { role: Role, cause: String },
    #[strum_discriminants(strum(serialize = "session.start"))]
    SessionStart {
        name: Option<SessionName>,
        command: Vec<String>,
        workspace: String,
        backend: String,
        gaps: Vec<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        #[serde(rename = "passed_over")]
        skipped_backends: Vec<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        client: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        owner: Option<String>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        has_terminal: bool,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_agent: bool,
    },
    #[strum_discriminants(strum(serialize = "session.rename"))]
    SessionRename { name: SessionName },
    #[strum_discriminants(strum(serialize = "session.attach"))]
    SessionAttach { role: AttachRole },
    #[strum_discriminants(strum(serialize = "session.detach"))]
    SessionDetach { role: AttachRole },
    #[strum_discriminants(strum(serialize = "session.send"))]
    SessionSend { bytes: usize },
    #[strum_discriminants(strum(serialize = "session.report"))]
    SessionReport { notes: Vec<String> },
    #[strum_discriminants(strum(serialize = "session.limit"))]
    SessionLimit { limit: ReachedLimit, times: u64 },
    #[strum_discriminants(strum(serialize = "session.revoke"))]
    SessionRevoke { keep_running: bool },
    #[strum_discriminants(strum(serialize = "session.allow"))]
    SessionAllow { host: String },
    #[strum_discriminants(strum(serialize = "session.deny"))]
    SessionDeny { host: String },
    #[strum_discriminants(strum(serialize = "session.request"))]
    SessionRequest { kind: &'static str, value: String, reason: String },
    #[strum_discriminants(strum(serialize = "session.grant"))]
    SessionGrant { kind: &'static str, value: String },
    #[strum_discriminants(strum(serialize = "session.decline"))]
    SessionDecline { kind: &'static str, value: String },
    #[strum_discriminants(strum(serialize = "session.reopen"))]
    SessionReopen { kind: &'static str, value: String },
    #[strum_discriminants(strum(serialize = "session.restart"))]
    SessionRestart,
    #[strum_discriminants(strum(serialize = "session.reload"))]
    SessionReload { hosts: Vec<String>, tools: Vec<String>, secrets: Vec<String> },
    #[strum_discriminants(strum(serialize = "setup.step"))]
    SetupStep { step: String },
    #[strum_discriminants(strum(serialize = "session.end"))]
    SessionEnd(EndDetails),
    #[strum_discriminants(strum(serialize = "net.allow"))]
    NetAllow {
        host: String,
        port: u16,
        via: &'static str,
        addresses: Vec<IpAddr>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tool: Option<String>,
    },
    #[strum_discriminants(strum(serialize = "net.observe"))]
    NetObserve {
        host: String,
        port: u16,
        via: &'static str,
        addresses: Vec<IpAddr>,
        reason: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        tool: Option<String>,
    },
    #[strum_discriminants(strum(serialize = "net.request"))]
    NetRequest {
        host: String,
        port: u16,
        method: Option<String>,
        path: Option<String>,
        secrets: Vec<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tool: Option<String>,
    },
    #[strum_discriminants(strum(serialize = "net.inbound"))]
    NetInbound { port: u16 },
    #[strum_discriminants(strum(serialize = "net.ask"))]
    NetAsk { host: String, port: u16, via: &'static str },
    #[strum_discriminants(strum(serialize = "net.deny"))]
    NetDeny {
        host: Option<String>,
        port: Option<u16>,
        via: &'static str,
        reason: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        method: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        path: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tool: Option<String>,
        /// Whether the agent's profile expects this refusal, as it does for telemetry.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        quiet: bool,
    },
    #[strum_discriminants(strum(serialize = "exec.start"))]
    ExecStart { exec: u64, tool: String, args: Vec<String>, secrets: Vec<String> },
    #[strum_discriminants(strum(serialize = "exec.end"))]
    ExecEnd {
        exec: u64,
        tool: String,
        #[serde(flatten)]
        ending: EndDetails,
    },
    #[strum_discriminants(strum(serialize = "exec.deny"))]
    ExecDeny { tool: String, args: Vec<String>, reason: ExecDenyReason },
    #[strum_discriminants(strum(serialize = "secret.refresh"))]
    SecretRefresh { secret: String },
    #[strum_discriminants(strum(serialize = "secret.stale"))]
    SecretStale { secret: String, error: String },
    #[strum_discriminants(strum(serialize = "sign.allow"))]
    SignAllow { kind: &'static str, target: String, title: String, key: String },
    #[strum_discriminants(strum(serialize = "sign.deny"))]
    SignDeny {
        reason: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    #[strum_discriminants(strum(serialize = "session.paste"))]
    SessionPaste { format: &'static str, bytes: usize },
    #[strum_discriminants(strum(serialize = "login.open"))]
    LoginOpen { host: String, port: u16 },
    #[strum_discriminants(strum(serialize = "notify.fail"))]
    NotifyFail { error: String },
    #[strum_discriminants(strum(serialize = "access.reload"))]
    AccessReload,
    #[strum_discriminants(strum(serialize = "access.error"))]
    AccessError { error: String },
    #[strum_discriminants(strum(serialize = "passkey.register"))]
    PasskeyRegister { user: String, email: String, passkey: String },
    #[strum_discriminants(strum(serialize = "passkey.accept"))]
    PasskeyAccept { user: String, passkey: String, client_key: String },
    #[strum_discriminants(strum(serialize = "passkey.refuse"))]
    PasskeyRefuse { user: String, error: String },
    #[strum_discriminants(strum(serialize = "passkey.change"))]
    PasskeyChange { locked: bool, pinned: Vec<String> },
    #[strum_discriminants(strum(serialize = "channel.refuse"))]
    ChannelRefuse { user: String, purpose: &'static str, reason: &'static str },
    /// Written to the policy log, not to the audit log.
    #[strum_discriminants(strum(serialize = "relay.refuse"))]
    RelayRefuse { user: String, purpose: &'static str, reason: &'static str, by: &'static str },
    /// Written to the MCP log, not to the audit log.
    #[strum_discriminants(strum(serialize = "mcp.call"))]
    McpCall {
        principal: String,
        tool: String,
        target: Option<String>,
        decision: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<&'static str>,
        arguments_sha256: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        boundary: Option<&'static str>,
    },
    #[strum_discriminants(strum(serialize = "audit.recover"))]
    AuditRecover { text: String },
    #[strum_discriminants(strum(serialize = "containers.start"))]
    ContainersStart {},
    #[strum_discriminants(strum(serialize = "containers.end"))]
    ContainersEnd {
        #[serde(skip_serializing_if = "Option::is_none")]
        cause: Option<String>,
    },
    #[strum_discriminants(strum(serialize = "path.protect"))]
    PathProtect { path: String },
    #[strum_discriminants(strum(serialize = "write.deny"))]
    WriteDeny {
        path: String,
        rule: String,
        /// If the path is in no writable folder, the folder to grant.
        #[serde(skip_serializing_if = "Option::is_none")]
        folder: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tool: Option<String>,
    },
    #[strum_discriminants(strum(serialize = "write.hold"))]
    WriteHold { path: String, why: String },
}

/// The classes of events that the writer treats differently.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum EventClass {
    SessionStart,
    SessionRevoke,
    SessionEnd,
    /// A sandbox can cause any number of these, so repeats are counted instead of written.
    Refusal,
    McpCall,
    RelayRefusal,
    Other,
}

impl Event {
    pub(super) fn class(&self) -> EventClass {
        match self {
            Self::SessionStart { .. } => EventClass::SessionStart,
            Self::SessionRevoke { .. } => EventClass::SessionRevoke,
            Self::SessionEnd(_) => EventClass::SessionEnd,
            Self::NetDeny { .. } | Self::NetAsk { .. } | Self::ExecDeny { .. } | Self::SignDeny { .. } => {
                EventClass::Refusal
            }
            Self::McpCall { .. } => EventClass::McpCall,
            Self::RelayRefuse { .. } => EventClass::RelayRefusal,
            _ => EventClass::Other,
        }
    }

    pub(super) fn fields(&self) -> io::Result<Fields> {
        let name: &str = EventKind::from(self).into();
        let mut fields = Fields::from_iter([("event".to_owned(), name.into())]);
        // An event without fields is serialized as null.
        if let Value::Object(own_fields) = serde_json::to_value(self)? {
            fields.extend(own_fields);
        }
        Ok(fields)
    }
}
