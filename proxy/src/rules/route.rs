//! A route: a host whose requests the proxy decrypts, checks and adds credentials to.

use serde::{Deserialize, Serialize};

use super::credential::Credential;
use super::request_rules::RequestRules;
use super::service::Services;
use crate::hosts::{Host, Target};

/// SSH and plain HTTP. A route without a port skips these ports, so only the list of allowed hosts applies to them.
const UNROUTED_PORTS: [u16; 2] = [22, 80];

/// A host whose requests the proxy inspects.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    /// The host.
    pub host: Host,
    /// The only port that the route covers. `None` covers every port except 22 and 80.
    pub port: Option<u16>,
    /// Whether the route uses HTTP without TLS, for example to a server on this machine.
    pub is_plain_http: bool,
    /// Whether the route allows its host even if the list of allowed hosts does not.
    pub allows_host: bool,
    /// The credentials to add to each request. If two set the same header, the later one wins.
    pub credentials: Vec<Credential>,
    /// Whether the route serves the agent's login, whose tokens the owner's [`LoginHandler`](crate::LoginHandler)
    /// holds.
    pub has_login: bool,
    /// The allowed methods and paths.
    pub requests: RequestRules,
    /// The registries and repositories on the host, which allow further requests.
    pub services: Services,
}

impl Route {
    /// Whether the server ever gets a secret, which its responses could then contain.
    pub(crate) fn sends_secrets(&self) -> bool {
        self.has_login
            || !self.credentials.is_empty()
            || self.services.entries.iter().any(|service| service.credential.is_some())
    }

    /// Whether connections to `target` use this route.
    pub fn covers(&self, target: &Target) -> bool {
        let covers_port = match self.port {
            Some(port) => port == target.port,
            None => !UNROUTED_PORTS.contains(&target.port),
        };
        covers_port && self.host.is_same(&target.host)
    }
}
