//! Why the proxy could not serve a connection or request.

use std::error::Error;
use std::io;
use std::sync::Arc;

use bytes::Bytes;

use crate::push::{InvalidPush, PushRefusal};
use crate::rules::{InvalidCredential, Refusal, ServiceRefusal};

/// This type is `Clone` because hyper's connection pool returns the errors of its connector only by reference.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ProxyError {
    #[error("{}", .0.code())]
    Refused(Refusal),
    #[error(transparent)]
    Service(#[from] ServiceRefusal),
    #[error(transparent)]
    InvalidPush(Arc<InvalidPush>),
    /// `report` is the refusal in git's protocol, if the client has asked for one.
    #[error("{refusal}")]
    PushRefused { refusal: PushRefusal, report: Option<Bytes> },
    #[error("{0}")]
    SecretUnavailable(Arc<io::Error>),
    #[error(transparent)]
    InvalidCredential(#[from] InvalidCredential),
    #[error("the host is allowed, but unreachable: {0}")]
    Unreachable(Arc<io::Error>),
    #[error("no connection is made while the audit log fails: {0}")]
    AuditLog(Arc<io::Error>),
}

impl From<Refusal> for ProxyError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl ProxyError {
    pub fn unreachable(error: io::Error) -> Self {
        Self::Unreachable(Arc::new(error))
    }

    /// The refusal to record for this error. `None` if the proxy allowed the client and something else failed.
    pub fn refusal(&self) -> Option<Refusal> {
        match self {
            Self::Refused(refusal) => Some(refusal.clone()),
            Self::Service(_) | Self::InvalidPush(_) | Self::PushRefused { .. } => Some(Refusal::RouteRule),
            Self::SecretUnavailable(_) | Self::InvalidCredential(_) => Some(Refusal::Credential),
            Self::Unreachable(_) | Self::AuditLog(_) => None,
        }
    }

    /// Finds the `ProxyError` among the sources of an error from hyper. If there is none, the result is `Unreachable`
    /// with the messages of all sources.
    pub fn from_hyper(error: &(dyn Error + 'static)) -> Self {
        let chain = || std::iter::successors(Some(error), |&error| error.source());
        if let Some(proxy_error) = chain().find_map(|source| source.downcast_ref::<Self>()) {
            return proxy_error.clone();
        }
        let messages: Vec<String> = chain().map(ToString::to_string).collect();
        Self::unreachable(io::Error::other(messages.join(": ")))
    }
}

/// A server sent something that the proxy cannot pass on.
#[derive(Debug, thiserror::Error)]
pub enum BadResponse {
    #[error("it switched to a protocol or an extension that was not requested")]
    UnexpectedUpgrade,
    #[error(
        "it compressed its response in a format that was not requested and cannot be checked for secrets"
    )]
    UnsupportedEncoding,
    #[error("the server sent a WebSocket frame that cannot be checked for secrets")]
    UnsupportedFrame,
}

impl From<BadResponse> for io::Error {
    fn from(error: BadResponse) -> Self {
        Self::other(error)
    }
}
