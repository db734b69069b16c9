//! What the proxy decided about one connection, and how it tells the client.

use std::net::IpAddr;

use hyper::StatusCode;

use crate::{MAX_TUNNELS, Target};

/// How the client came.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Via {
    /// An HTTP request to the proxy.
    Proxy,
    /// A SOCKS5 request to the proxy.
    Socks,
    /// A connection to a local port.
    LocalPort,
    /// A question to the name server inside. Its target has port 0.
    Dns,
    /// A connection to an address, by a program that knows no proxy.
    Direct,
    /// A request on a route, or the proxy's own connection for those.
    Route,
    /// A connection from this machine to a published port.
    Published,
}

impl Via {
    /// A short, stable word for logs.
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

/// Why a connection was refused.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    /// No rule covers the host.
    NotListed,
    /// The operator has denied it.
    Denied,
    /// The host is allowed, but only on other ports.
    Port,
    /// The host is this machine, and the port is not a local port.
    LocalPort,
    /// The name is allowed, but leads only to private addresses such as this one.
    PrivateAddress(IpAddr),
    /// The sandbox has its full number of tunnels open.
    TooManyTunnels,
    /// The request is neither for a tunnel nor for an `http://` address.
    NotConnect,
    /// The request does not name a host and a port.
    Malformed,
    /// The host has a route, and the client did not complete a TLS handshake for it.
    Handshake,
    /// On a route, the handshake or the request names another host than the connection.
    OtherHost,
    /// The route's rules do not allow this method and path.
    Request,
    /// Servers could take the request for another than the one that is judged.
    Ambiguous,
    /// The route's secret cannot be used, for this reason.
    Credential(String),
}

impl Refusal {
    /// A short, stable word for logs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NotListed => "not-listed",
            Self::Denied => "denied",
            Self::Port => "port",
            Self::LocalPort => "local-port",
            Self::PrivateAddress(_) => "private-address",
            Self::TooManyTunnels => "too-many-tunnels",
            Self::NotConnect => "not-connect",
            Self::Malformed => "malformed",
            Self::Handshake => "handshake",
            Self::OtherHost => "other-host",
            Self::Request => "route-rule",
            Self::Ambiguous => "ambiguous",
            Self::Credential(_) => "credential",
        }
    }

    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::TooManyTunnels | Self::Credential(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::NotConnect => StatusCode::NOT_IMPLEMENTED,
            Self::Malformed => StatusCode::BAD_REQUEST,
            _ => StatusCode::FORBIDDEN,
        }
    }

    /// The cause and the next step, for whoever reads the client's error.
    pub fn explain(&self, target: Option<&Target>, allow_command: Option<&str>) -> String {
        match (self, target) {
            (Self::NotListed, Some(Target { host, .. })) => {
                let at_once =
                    allow_command.map(|command| format!("run `{command} {host}` outside the sandbox, or "));
                format!(
                    "{host} is not an allowed host. To allow it, {}add to the policy:\nnetwork: {{domains: [\"{host}\"]}}",
                    at_once.unwrap_or_default()
                )
            }
            (Self::Denied, Some(Target { host, .. })) => format!("the operator has denied {host} for this session; do without it"),
            (Self::Port, Some(Target { host, port })) => {
                format!("{host} is allowed, but not on port {port}. To allow that, add to the policy:\nnetwork: {{ports: [{port}]}}")
            }
            (Self::LocalPort, Some(Target { port, .. })) => format!(
                "port {port} of this machine is closed to the sandbox. To open it, start with --local-port {port}, \
                 or add to the policy:\nnetwork: {{local_ports: [{port}]}}"
            ),
            (Self::PrivateAddress(address), Some(Target { host, .. })) => format!(
                "{host} resolves to {address}, which is not a public address. To allow it, add to the policy:\n\
                 network: {{hosts: {{\"{host}\": \"{address}\"}}}}"
            ),
            (Self::TooManyTunnels, _) => {
                format!("too many connections or lookups are under way (a sandbox has at most {MAX_TUNNELS} connections); close some and try again")
            }
            (Self::NotConnect, _) => {
                "this proxy fetches http:// addresses only; for any other, have the client tunnel with CONNECT".to_owned()
            }
            (Self::Handshake, Some(Target { host, .. })) => format!("{host} has a route, which takes only TLS; use https://"),
            (Self::OtherHost, Some(Target { host, .. })) => format!("this connection is to {host}, and the request names another host; connect to that one"),
            (Self::Request, Some(Target { host, .. })) => format!("the route to {host} does not allow this method and path; ask the user to change its `allow` or `deny`"),
            (Self::Ambiguous, _) => "a route takes no TRACE, no override of the method, host or path, and no path with a disguised `..` or an encoded `?` or `#`; send the request plainly".to_owned(),
            (Self::Credential(why), _) => why.clone(),
            _ => "the request does not name a valid host and port".to_owned(),
        }
    }
}

/// The outcome for one connection.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// These addresses, and no others, are dialled. There are none if the name did not resolve, or is left to an upstream proxy.
    Allow(Vec<IpAddr>),
    /// The same, though the rules alone would refuse it.
    Observe(Vec<IpAddr>, Refusal),
    /// A request on a route is passed on, with the values of these secrets.
    Forward(Vec<String>),
    /// It waits for the operator; another verdict follows.
    Ask,
    /// Nothing is dialled.
    Deny(Refusal),
}

/// One decision.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    /// What was asked for, if the request made sense.
    pub target: Option<Target>,
    /// How.
    pub via: Via,
    /// The outcome.
    pub verdict: Verdict,
    /// On a route: the method, and the path without its query.
    pub request: Option<(String, String)>,
}

impl Decision {
    pub(crate) fn new(target: Option<&Target>, via: Via, verdict: Verdict) -> Self {
        Self { target: target.cloned(), via, verdict, request: None }
    }
}
