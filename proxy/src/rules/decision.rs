//! What the proxy decided about one connection, request or DNS query.

use std::net::IpAddr;

use super::refusal::Refusal;
use crate::hosts::Target;

/// How a client reached the proxy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Via {
    /// An HTTP request to the proxy's port.
    Proxy,
    /// A SOCKS5 request to the proxy's port.
    Socks,
    /// A connection to a local port.
    LocalPort,
    /// A query to the sandbox's name server. The target has port 0.
    Dns,
    /// A connection to an IP address, by a program that ignores the proxy settings.
    Direct,
    /// A request on a route, or the connection that the proxy opens to send such requests.
    Route,
    /// A connection from the host to a published port.
    Published,
}

impl Via {
    /// The stable identifier used in the audit log.
    pub fn code(self) -> &'static str {
        match self {
            Self::Proxy => "proxy",
            Self::Socks => "socks",
            Self::LocalPort => "local-port",
            Self::Dns => "dns",
            Self::Direct => "direct",
            Self::Route => "route",
            Self::Published => "published",
        }
    }
}

/// The outcome for one connection or request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// The proxy dials only these addresses. The list is empty if the name did not resolve, or if the connection goes
    /// through an upstream proxy.
    Allow(Vec<IpAddr>),
    /// Like `Allow`, but only because of observe mode. The refusal is what enforce mode would have given.
    Observe(Vec<IpAddr>, Refusal),
    /// A request on a route is forwarded, with the values of the secrets that have these names.
    Forward(Vec<String>),
    /// The connection waits for the operator. Another verdict follows.
    Ask,
    /// The proxy dials nothing.
    Deny(Refusal),
}

/// The parts of an HTTP request that are logged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestLine {
    /// The method.
    pub method: String,
    /// The path, without the query.
    pub path: String,
}

/// One decision of the proxy, for the audit log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    /// The requested target, or `None` if the request was malformed.
    pub target: Option<Target>,
    /// How the client reached the proxy.
    pub via: Via,
    /// The outcome.
    pub verdict: Verdict,
    /// Set only for a request on a route.
    pub request: Option<RequestLine>,
}

impl Decision {
    pub(crate) fn new(target: Option<&Target>, via: Via, verdict: Verdict) -> Self {
        Self { target: target.cloned(), via, verdict, request: None }
    }
}
