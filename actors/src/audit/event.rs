//! What the audit log records. Names and fields are a stored format: add to them, never change them.

use std::io;
use std::net::IpAddr;

use airlock_policy::spec::SessionName;
use serde::Serialize;

use super::Fields;
use crate::Outcome;
use crate::supervision::{Node, Reason, Role};

/// How a session or an exec ended.
#[derive(Debug, Clone, Serialize)]
pub struct Ending {
    reason: &'static str,
    status: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
    /// The roles that stopped, in the order in which they did.
    stopped: Vec<Role>,
}

impl Ending {
    /// For a session that died with its daemon.
    pub(super) fn with_lost_daemon() -> Self {
        Self { reason: "daemon-lost", status: crate::status::REFUSED, detail: None, stopped: Vec::new() }
    }

    pub(crate) fn new(node: &Node, reason: &Reason, outcome: &Outcome) -> Self {
        let is_fault = matches!(
            reason,
            Reason::NotStarted { .. }
                | Reason::Unenforced { .. }
                | Reason::Outdated(_)
                | Reason::Failed { .. }
        );
        let detail = outcome.notes.first().filter(|_| is_fault).cloned();
        Self { reason: reason.code(), status: outcome.status, detail, stopped: node.stopped() }
    }
}

/// One record, without the fields that all have. `docs/audit-log.md` describes each.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "event")]
#[allow(missing_docs)]
pub enum Event {
    #[serde(rename = "daemon.start")]
    DaemonStart { pid: u32, version: &'static str },
    #[serde(rename = "actor.restart")]
    ActorRestart { role: Role, cause: String },
    #[serde(rename = "session.start")]
    SessionStart {
        name: Option<SessionName>,
        command: Vec<String>,
        workspace: String,
        backend: String,
        gaps: Vec<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        passed_over: Vec<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        client: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        owner: Option<String>,
    },
    #[serde(rename = "session.rename")]
    SessionRename { name: SessionName },
    #[serde(rename = "session.attach")]
    SessionAttach { role: &'static str },
    #[serde(rename = "session.detach")]
    SessionDetach { role: &'static str },
    #[serde(rename = "session.send")]
    SessionSend { bytes: usize },
    #[serde(rename = "session.report")]
    SessionReport { notes: Vec<String> },
    #[serde(rename = "session.limit")]
    SessionLimit { limit: &'static str, times: u64 },
    #[serde(rename = "session.revoke")]
    SessionRevoke { keep_running: bool },
    #[serde(rename = "session.allow")]
    SessionAllow { host: String },
    #[serde(rename = "session.deny")]
    SessionDeny { host: String },
    #[serde(rename = "session.reload")]
    SessionReload { hosts: Vec<String>, tools: Vec<String>, secrets: Vec<String> },
    #[serde(rename = "setup.step")]
    SetupStep { step: String },
    #[serde(rename = "session.end")]
    SessionEnd(Ending),
    #[serde(rename = "net.allow")]
    NetAllow {
        host: String,
        port: u16,
        via: &'static str,
        addresses: Vec<IpAddr>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tool: Option<String>,
    },
    #[serde(rename = "net.observe")]
    NetObserve {
        host: String,
        port: u16,
        via: &'static str,
        addresses: Vec<IpAddr>,
        reason: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        tool: Option<String>,
    },
    #[serde(rename = "net.request")]
    NetRequest {
        host: String,
        port: u16,
        method: Option<String>,
        path: Option<String>,
        secrets: Vec<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tool: Option<String>,
    },
    #[serde(rename = "net.inbound")]
    NetInbound { port: u16 },
    #[serde(rename = "net.ask")]
    NetAsk { host: String, port: u16, via: &'static str },
    #[serde(rename = "net.deny")]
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
    },
    #[serde(rename = "exec.start")]
    ExecStart { exec: u64, tool: String, args: Vec<String>, secrets: Vec<String> },
    #[serde(rename = "exec.end")]
    ExecEnd {
        exec: u64,
        tool: String,
        #[serde(flatten)]
        ending: Ending,
    },
    #[serde(rename = "exec.deny")]
    ExecDeny { tool: String, args: Vec<String>, reason: &'static str },
    #[serde(rename = "secret.refresh")]
    SecretRefresh { secret: String },
    #[serde(rename = "secret.stale")]
    SecretStale { secret: String, error: String },
    #[serde(rename = "access.reload")]
    AccessReload,
    #[serde(rename = "access.error")]
    AccessError { error: String },
    #[serde(rename = "passkey.register")]
    PasskeyRegister { user: String, email: String, passkey: String },
    #[serde(rename = "passkey.accept")]
    PasskeyAccept { user: String, passkey: String, client_key: String },
    #[serde(rename = "passkey.refuse")]
    PasskeyRefuse { user: String, error: String },
    #[serde(rename = "passkey.change")]
    PasskeyChange { locked: bool, pinned: Vec<String> },
    #[serde(rename = "channel.refuse")]
    ChannelRefuse { user: String, purpose: &'static str, reason: &'static str },
    /// It goes to a log of its own.
    #[serde(rename = "relay.refuse")]
    RelayRefuse { user: String, purpose: &'static str, reason: &'static str, by: &'static str },
    /// So does this.
    #[serde(rename = "mcp.call")]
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
    #[serde(rename = "audit.recover")]
    AuditRecover { text: String },
    #[serde(rename = "path.protect")]
    PathProtect { path: String },
}

impl Event {
    pub(super) fn fields(&self) -> io::Result<Fields> {
        match serde_json::to_value(self)? {
            serde_json::Value::Object(fields) => Ok(fields),
            _ => Err(io::Error::other("an event has no fields")),
        }
    }
}
