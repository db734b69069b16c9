//! A route to one registry or one git repository.

use airlock_proxy::{Credential, GitAccess, RequestRules, Route, Service, ServiceKind, Services};

use super::service_url::{Scheme, ServiceUrl};

/// An entry of `network.routes` whose key is a URL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UrlRoute {
    /// Where the service is.
    pub url: ServiceUrl,
    /// What the service is, and what a session may do with it.
    pub kind: ServiceKind,
    /// What the proxy adds to the service's requests.
    pub credential: Option<RouteCredential>,
    /// A variable that holds a placeholder in the sandbox.
    pub env: Option<String>,
}

/// Where the credential of a [`UrlRoute`] comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RouteCredential {
    /// One of the policy's secrets.
    Secret(Credential),
    /// The settings of the user's own tools.
    Stored {
        /// The registry's name, for tools that store a credential by name and not by URL.
        name: Option<String>,
    },
}

impl UrlRoute {
    /// The name of the stored credential among the session's secrets. No name in a policy has a colon.
    pub(crate) fn stored_secret_name(&self) -> String {
        format!("stored:{}", self.url)
    }

    /// The secret, and how the proxy adds it. The value of a stored credential is the whole header.
    pub(crate) fn proxy_credential(&self) -> Option<Credential> {
        Some(match self.credential.as_ref()? {
            RouteCredential::Secret(credential) => credential.clone(),
            RouteCredential::Stored { .. } => Credential::Formatted {
                secret: self.stored_secret_name(),
                header: "Authorization".to_owned(),
                format: "{}".to_owned(),
            },
        })
    }

    /// Adds the service to the proxy's route for its host and port. That route starts with the rules and the
    /// credential of a route for the whole host, if there is one.
    pub(crate) fn add_to(&self, routes: &mut Vec<Route>) {
        let ServiceUrl { scheme, target, path } = &self.url;
        if *scheme == Scheme::Ssh {
            return;
        }
        let service = Service { path: path.clone(), kind: self.kind, credential: self.proxy_credential() };
        let is_plain_http = *scheme == Scheme::Http;
        let mut route = Route {
            host: target.host.clone(),
            port: Some(target.port),
            is_plain_http,
            // Only `local_ports` opens a port of this machine.
            allows_host: !target.host.is_localhost(),
            credentials: Vec::new(),
            has_login: false,
            requests: RequestRules { allow: Some(Vec::new()), deny: Vec::new() },
            services: Services::default(),
        };
        match routes.iter_mut().find(|route| route.covers(target)) {
            Some(existing) if existing.port.is_some() => return existing.services.entries.push(service),
            Some(whole_host) if !is_plain_http => {
                route.credentials.clone_from(&whole_host.credentials);
                route.requests.clone_from(&whole_host.requests);
            }
            _ => {}
        }
        route.services.entries.push(service);
        // The proxy uses the first route that covers a connection.
        routes.insert(0, route);
    }

    /// What a session can do through the route, for the approval prompt and for `explain`.
    pub fn describe(&self) -> String {
        let url = &self.url;
        let action = match self.kind {
            ServiceKind::Registry(_) => format!("download from {url}"),
            ServiceKind::Git(GitAccess { push: false, .. }) => format!("fetch from {url}"),
            ServiceKind::Git(_) => format!("fetch from and push to {url}"),
        };
        let credential = match &self.credential {
            None if url.scheme == Scheme::Ssh => ", with your SSH key".to_owned(),
            None => String::new(),
            Some(RouteCredential::Secret(credential)) => format!(", with the secret {}", credential.secret()),
            Some(RouteCredential::Stored { name: None }) => ", with your stored credential".to_owned(),
            Some(RouteCredential::Stored { name: Some(name) }) => {
                format!(", with the credential that you stored under the name {name}")
            }
        };
        let limits = match self.kind {
            ServiceKind::Git(GitAccess { push: true, force, delete, options }) => {
                let extras = [(force, "force"), (delete, "delete"), (options, "send push options")];
                let allowed: Vec<_> =
                    extras.iter().filter(|(is_on, _)| *is_on).map(|(_, name)| *name).collect();
                if allowed.is_empty() {
                    " (no force, no delete)".to_owned()
                } else {
                    format!(" (may also {})", allowed.join(", "))
                }
            }
            _ => String::new(),
        };
        format!("{action}{credential}{limits}")
    }
}
