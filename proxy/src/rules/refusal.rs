//! The reasons for refusing a connection or request, and the message that the client gets for each.

use std::net::IpAddr;

use crate::hosts::{Host, Target};

/// The most tunnels that one sandbox may have open, including those still being dialled.
pub const MAX_TUNNELS: usize = 256;

/// Why a connection or request was refused.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    /// No rule covers the host.
    NotListed,
    /// The operator has denied the host.
    Denied,
    /// The host is allowed, but only on other ports.
    Port,
    /// The host is this machine, and the port is not a local port.
    LocalPort,
    /// The name is allowed, but resolves only to private addresses. This is the first of those addresses.
    PrivateAddress(IpAddr),
    /// The sandbox has reached its limit of tunnels, route requests or lookups.
    TooManyTunnels,
    /// The request is neither a `CONNECT` nor for an `http://` URL.
    NotConnect,
    /// The request does not name a valid host and port.
    Malformed,
    /// The host has a route, and the client did not complete a TLS handshake.
    Handshake,
    /// On a route, the TLS handshake or the request names a different host than the connection.
    OtherHost,
    /// The route's rules do not allow this method and path.
    RouteRule,
    /// A server could interpret the request differently than the route's rules do.
    Ambiguous,
    /// The route's secret is unavailable, or is not a valid header value.
    Credential,
    /// A request to the token endpoint of the agent's login is not in a form that can be checked.
    TokenRequest,
}

impl Refusal {
    /// The stable identifier used in the audit log.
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
            Self::RouteRule => "route-rule",
            Self::Ambiguous => "ambiguous",
            Self::Credential => "credential",
            Self::TokenRequest => "token-request",
        }
    }

    /// A message for the client with the cause and the next step. `allow_command` is the command that, followed by a
    /// host, allows that host in the running session.
    pub fn explain(&self, target: Option<&Target>, allow_command: Option<&str>) -> String {
        match (self, target) {
            (Self::TooManyTunnels, _) => format!(
                "too many connections or lookups are in progress (a sandbox has at most {MAX_TUNNELS} \
                 connections); close some and try again"
            ),
            (Self::NotConnect, _) => {
                "this proxy fetches http:// addresses only; for any other, have the client tunnel \
                 with CONNECT"
                    .to_owned()
            }
            (Self::Ambiguous, _) => {
                "a route does not accept TRACE, an override of the method, host or path, or a path with a \
                 disguised `..` or an encoded `?` or `#`; send the request without them"
                    .to_owned()
            }
            (Self::Credential, _) => "the route's secret cannot be used; check its source".to_owned(),
            (Self::TokenRequest, _) => {
                "this endpoint handles the agent's login, and accepts only a small, uncompressed POST with \
                 no query and a form or a JSON object as its body; log in with the agent itself"
                    .to_owned()
            }
            (Self::Malformed, _) | (_, None) => "the request does not name a valid host and port".to_owned(),
            (Self::NotListed, Some(Target { host, .. })) => explain_not_listed(host, allow_command),
            (Self::Denied, Some(Target { host, .. })) => {
                format!("the operator has denied {host} for this session; continue without it")
            }
            (Self::Port, Some(Target { host, port })) => format!(
                "{host} is allowed, but not on port {port}. To allow that, add to the policy:\n\
                 network: {{ports: [{port}]}}"
            ),
            (Self::LocalPort, Some(Target { port, .. })) => format!(
                "port {port} of this machine is closed to the sandbox. To open it, start with \
                 --local-port {port}, or add to the policy:\nnetwork: {{local_ports: [{port}]}}"
            ),
            (Self::PrivateAddress(address), Some(Target { host, .. })) => format!(
                "{host} resolves to {address}, which is not a public address. To allow it, add to the \
                 policy:\nnetwork: {{hosts: {{\"{host}\": \"{address}\"}}}}"
            ),
            (Self::Handshake, Some(Target { host, .. })) => {
                format!("{host} has a route, which accepts only TLS; use https://")
            }
            (Self::OtherHost, Some(Target { host, .. })) => {
                format!(
                    "this connection is to {host}, and the request names another host; \
                     connect to that host"
                )
            }
            (Self::RouteRule, Some(Target { host, .. })) => format!(
                "the route to {host} does not allow this method and path; ask the user to change its \
                 `allow` or `deny`"
            ),
        }
    }
}

fn explain_not_listed(host: &Host, allow_command: Option<&str>) -> String {
    let run_command = match allow_command {
        Some(command) => format!(
            "run `{command} {host}` outside the sandbox, ask with `airlock request {host} --reason TEXT`, or "
        ),
        None => String::new(),
    };
    format!(
        "{host} is not an allowed host. To allow it, {run_command}add to the policy:\n\
         network: {{domains: [\"{host}\"]}}"
    )
}
