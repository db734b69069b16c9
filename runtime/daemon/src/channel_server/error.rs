//! Why the daemon closes a channel.

use std::io;

use airlock_policy::language::PolicyError;
use airlock_remote::channel::ChannelError;

use crate::access::RightsError;
use crate::operations::{CallError, Denial};
use crate::wing_services::passkey_gate::GateError;

#[derive(Debug)]
pub enum ServeError {
    /// The carrier failed, or the client broke the protocol. The client gets no explanation.
    Protocol(ChannelError),
    /// The client is sent the reason, encrypted.
    Rejected(Rejection),
}

#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("this machine is locked; sign in with a passkey")]
    Locked,
    #[error(
        "this machine is locked; the user can approve this client with a passkey, at {origin}/wing/{wing}?approve={key}"
    )]
    NeedsApproval { origin: String, wing: String, key: String },
    #[error("the lease on this client's identity has ended; repeat the call")]
    LeaseEnded,
    #[error(transparent)]
    AccessPolicy(#[from] PolicyError),
    #[error(transparent)]
    Rights(#[from] RightsError),
    #[error(transparent)]
    Gate(#[from] GateError),
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    AuditLog(#[from] airlock_base::IoError),
    #[error("the terminal has failed: {0}")]
    Terminal(io::Error),
}

impl From<ChannelError> for ServeError {
    fn from(error: ChannelError) -> Self {
        Self::Protocol(error)
    }
}

impl From<Rejection> for ServeError {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }
}

impl ServeError {
    pub fn rejected(cause: impl Into<Rejection>) -> Self {
        Self::Rejected(cause.into())
    }
}
