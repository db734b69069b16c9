//! The agent's network rules: the policy's, with what the profile, the provider and the API keys add.

use airlock_proxy::{Credential, HostPattern, Mode, RequestRules, Route, Rules, Services};
use serde::Serialize;

use super::agent_key::placeholder;
use super::resolved_policy::ResolvedPolicy;
use crate::language::{Network, PolicyError, Sourced, value_or_default};
use crate::profile::{Endpoint, Provider};

/// Why a host is among the agent's domains.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DomainOrigin {
    /// A policy or a flag lists the host.
    Declared,
    /// The agent's profile lists the host.
    Automatic,
    /// The host is in the provider's URL.
    Derived,
    /// The agent's profile lists the host, but `agent_domains: none` leaves it out.
    Suppressed,
}

impl ResolvedPolicy<'_> {
    /// Every host rule of the agent's sandbox, including suppressed ones, the strongest first.
    pub fn domains(&self) -> Vec<(DomainOrigin, Sourced<HostPattern>)> {
        let network = &self.policy.network;
        let mut domains: Vec<_> =
            network.domains.iter().rev().map(|domain| (DomainOrigin::Declared, domain.clone())).collect();
        if let Some(domain) = self.provider.as_ref().and_then(Provider::domain) {
            domains.push((DomainOrigin::Derived, domain));
        }
        if let Some(profile) = &self.profile {
            let is_suppressed = value_or_default(&network.without_agent_domains);
            let origin = if is_suppressed { DomainOrigin::Suppressed } else { DomainOrigin::Automatic };
            domains.extend(profile.domains.iter().rev().map(|domain| (origin, domain.clone())));
        }
        domains
    }

    /// The policy's `network` section, with the hosts and ports of the profile and the provider.
    pub fn network(&self) -> Network {
        let mut network = self.policy.network.clone();
        let allowed = self.domains().into_iter().filter(|(origin, _)| *origin != DomainOrigin::Suppressed);
        network.domains = allowed.map(|(_, domain)| domain).collect();
        // Without a sandbox nothing forces a program through the proxy, so by default the proxy only logs.
        if network.mode.is_none()
            && self.is_unsandboxed()
            && let Some(backend) = &self.policy.backend
        {
            network.mode = Some(Sourced { value: Mode::Observe, source: backend.source.clone() });
        }
        network.local_ports.extend(self.provider.as_ref().and_then(Provider::local_port));
        if let Some(profile) = &self.profile
            && !value_or_default(&network.without_agent_domains)
        {
            network.local_ports.extend_from_slice(&profile.local_ports);
        }
        if self.context.confinement.is_some() {
            network.local_ports.clear();
        }
        network
    }

    /// The rules for the agent's proxy, including the routes for its API keys and its login.
    pub fn proxy_rules(&self) -> Result<Rules, PolicyError> {
        let network = self.network();
        let mut rules = network.proxy_rules()?;
        if let Some(profile) = &self.profile {
            rules.asks_when_attended = network.mode.is_none();
            rules.quiet.clone_from(&profile.quiet);
        }
        for route in rules.routes.iter_mut().filter(|route| !route.services.entries.is_empty()) {
            route.services.git_dirs = self.git_dirs();
        }
        for key in &self.agent_keys {
            let credential = Credential::Placeholder {
                secret: key.secret_name(),
                placeholder: placeholder(&key.variable),
            };
            for endpoint in &key.endpoints {
                route_for(&mut rules.routes, endpoint).credentials.insert(0, credential.clone());
            }
        }
        for endpoint in self.login_endpoints() {
            route_for(&mut rules.routes, &endpoint).has_login = true;
        }
        Ok(rules)
    }
}

/// The route for `endpoint`. If there is none, creates a route that does not allow the host.
fn route_for<'a>(routes: &'a mut Vec<Route>, endpoint: &Endpoint) -> &'a mut Route {
    let index = routes.iter().position(|route| route.covers(&endpoint.target)).unwrap_or_else(|| {
        routes.push(Route {
            host: endpoint.target.host.clone(),
            port: Some(endpoint.target.port),
            is_plain_http: endpoint.is_plain_http,
            allows_host: false,
            credentials: Vec::new(),
            has_login: false,
            requests: RequestRules::default(),
            services: Services::default(),
        });
        routes.len() - 1
    });
    &mut routes[index]
}
