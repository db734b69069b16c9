//! What the proxy decided about one connection, and how it tells the client.

use std::io;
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
        }
    }

    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::NotListed | Self::Denied | Self::Port | Self::LocalPort | Self::PrivateAddress(_) => {
                StatusCode::FORBIDDEN
            }
            Self::TooManyTunnels => StatusCode::SERVICE_UNAVAILABLE,
            Self::NotConnect => StatusCode::NOT_IMPLEMENTED,
            Self::Malformed => StatusCode::BAD_REQUEST,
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
                format!("{MAX_TUNNELS} connections are open already; close some and try again")
            }
            (Self::NotConnect, _) => {
                "this proxy fetches http:// addresses only; for any other, have the client tunnel with CONNECT".to_owned()
            }
            _ => "the request does not name a valid host and port".to_owned(),
        }
    }
}

/// The outcome for one connection.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// These addresses, and no others, are dialled. None means that the name did not resolve.
    Allow(Vec<IpAddr>),
    /// The same, though the rules alone would refuse it.
    Observe(Vec<IpAddr>, Refusal),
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
}

/// Where decisions are recorded. A connection whose decision cannot be recorded is not made.
pub trait DecisionLog: Send + Sync + 'static {
    /// Records `decision`. The client waits meanwhile, so a flood of requests cannot outrun the log.
    fn record(&self, decision: Decision) -> impl Future<Output = io::Result<()>> + Send;
}
