//! The routes of a sandbox.

use airlock_proxy::{Credential, LOGIN_SECRET_NAME, RequestRule};
use serde::Serialize;

use super::source::RuleSource;
use crate::language::{Network, RouteRule, Sourced, UrlRoute};
use crate::resolve::ResolvedPolicy;

/// One route.
#[derive(Serialize)]
pub struct RouteSummary {
    /// The host that gets the secret.
    pub host: String,
    /// `None` means every port except those of SSH and plain HTTP.
    port: Option<u16>,
    /// The secret's name, if the route adds one.
    secret: Option<String>,
    /// Set for a route to one registry or repository.
    #[serde(flatten)]
    service: Option<ServiceSummary>,
    /// `None` for an agent's API key, which goes wherever the agent put the placeholder.
    header: Option<String>,
    /// The variable that holds a placeholder.
    env: Option<String>,
    allow: Option<Vec<String>>,
    deny: Vec<String>,
    /// Where the route is declared.
    #[serde(flatten)]
    pub from: RuleSource,
}

#[derive(Serialize)]
struct ServiceSummary {
    url: String,
    /// What a session can do through the route, in words.
    grant: String,
}

impl RouteSummary {
    fn of_url(Sourced { value: route, source }: &Sourced<UrlRoute>) -> Self {
        Self {
            host: route.url.target.host.to_string(),
            port: Some(route.url.target.port),
            secret: route.proxy_credential().map(|credential| credential.secret().to_owned()),
            service: Some(ServiceSummary { url: route.url.to_string(), grant: route.describe() }),
            header: route.proxy_credential().as_ref().and_then(header_name),
            env: route.env.clone(),
            allow: None,
            deny: Vec::new(),
            from: source.into(),
        }
    }

    fn new(host: &str, route: &Sourced<RouteRule>) -> Self {
        let RouteRule { credential, env, requests } = &route.value;
        let to_strings = |rules: &Vec<RequestRule>| rules.iter().map(ToString::to_string).collect();
        Self {
            host: host.to_owned(),
            port: None,
            secret: Some(credential.secret().to_owned()),
            service: None,
            header: header_name(credential),
            env: env.clone(),
            allow: requests.allow.as_ref().map(to_strings),
            deny: to_strings(&requests.deny),
            from: (&route.source).into(),
        }
    }

    pub(super) fn of_network(network: &Network) -> Vec<Self> {
        let of_hosts = network.routes.iter().map(|(host, route)| Self::new(host, route));
        of_hosts.chain(network.url_routes.values().map(Self::of_url)).collect()
    }

    /// The policy's routes, and then the routes for the agent's API keys and login.
    pub fn of_agent(resolved: &ResolvedPolicy<'_>) -> Vec<Self> {
        let mut routes = Self::of_network(&resolved.policy.network);
        let Some(profile) = &resolved.profile else { return routes };
        for key in &resolved.agent_keys {
            for endpoint in &key.endpoints {
                routes.push(Self {
                    host: endpoint.target.host.to_string(),
                    port: Some(endpoint.target.port),
                    secret: Some(key.secret_name()),
                    service: None,
                    header: None,
                    env: Some(key.variable.clone()),
                    allow: None,
                    deny: Vec::new(),
                    from: (&profile.source).into(),
                });
            }
        }
        if let Some(login) = resolved.agent_login.as_ref().filter(|_| resolved.is_login_routed()) {
            routes.extend(resolved.login_endpoints().into_iter().map(|endpoint| Self {
                host: endpoint.target.host.to_string(),
                port: Some(endpoint.target.port),
                secret: Some(LOGIN_SECRET_NAME.to_owned()),
                service: None,
                header: None,
                env: None,
                allow: None,
                deny: Vec::new(),
                from: (&login.source).into(),
            }));
        }
        routes
    }

    /// Whether the route is for this host and port.
    pub fn covers(&self, host: &str, port: u16) -> bool {
        self.host == host && self.port.is_none_or(|route_port| route_port == port)
    }

    /// The route as text: a line with the host and the secret, and then a line for each detail.
    pub fn lines(&self) -> Vec<String> {
        let port = match self.port {
            None | Some(443) => String::new(),
            Some(port) => format!(":{port}"),
        };
        let mut lines = match &self.service {
            Some(service) => vec![service.grant.clone()],
            None => Vec::from_iter(
                self.secret.iter().map(|secret| format!("{}{port} gets the secret {secret}", self.host)),
            ),
        };
        if let Some(header) = &self.header
            && header != "Authorization"
        {
            lines.push(format!("in the header {header}"));
        }
        if let Some(variable) = &self.env {
            lines.push(format!("{variable} holds a placeholder"));
        }
        match self.allow.as_deref() {
            None => {}
            Some([]) => lines.push("allow nothing".to_owned()),
            Some(rules) => lines.extend(rules.iter().map(|rule| format!("allow {rule}"))),
        }
        lines.extend(self.deny.iter().map(|rule| format!("deny {rule}")));
        lines
    }
}

fn header_name(credential: &Credential) -> Option<String> {
    match credential {
        Credential::Formatted { header, .. } | Credential::Basic { header, .. } => Some(header.clone()),
        Credential::Placeholder { .. } => None,
    }
}
