//! `airlock explain --host`: whether a session can reach one host. It makes no DNS lookup and no connection.

use std::net::Ipv4Addr;
use std::str::FromStr;

use airlock_base::IoError;
use airlock_base::output::print;
use airlock_policy::language::{Network, value_or_default};
use airlock_policy::resolve::{DomainOrigin, ResolvedPolicy};
use airlock_policy::summary::{RouteSummary, RuleSource};
use airlock_proxy::{Host, HostError, Mode, Refusal, Rules, Target};
use airlock_sandbox::{Layer, Source};
use serde::Serialize;

use crate::error::Error;

const DEFAULT_PORT: u16 = 443;

/// The value of `--host`: `HOST`, `HOST:PORT` or a URL.
#[derive(Clone)]
pub struct HostQuery {
    host: Host,
    port: Option<u16>,
}

impl HostQuery {
    pub fn target(&self) -> Target {
        Target { host: self.host.clone(), port: self.port.unwrap_or(DEFAULT_PORT) }
    }
}

impl FromStr for HostQuery {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        match text.parse() {
            Ok(host) => Ok(Self { host, port: None }),
            Err(HostError::Port) => {
                let Target { host, port } = text.parse()?;
                Ok(Self { host, port: Some(port) })
            }
            Err(error) => {
                let Ok(url) = url::Url::parse(text) else { return Err(error) };
                let host = url.host_str().ok_or(error)?.parse()?;
                Ok(Self { host, port: url.port_or_known_default() })
            }
        }
    }
}

/// The result of `airlock explain --host`. It is also the output of `--json`.
#[derive(Serialize)]
pub struct HostExplanation {
    host: String,
    port: Option<u16>,
    allowed: bool,
    /// The deciding rule, or `None` if no rule covers the host.
    rule: Option<String>,
    origin: Option<DomainOrigin>,
    #[serde(flatten)]
    source: RuleSource,
    notes: Vec<String>,
}

impl HostExplanation {
    pub fn new(resolved: &ResolvedPolicy<'_>, query: &HostQuery) -> Result<Self, Error> {
        let check = TargetCheck::new(resolved, query)?;
        let rule = check.deciding_rule();
        let origin = rule.as_ref().and_then(|rule| rule.origin);
        let source = match (&rule, &check.network.without_agent_domains) {
            (Some(_), Some(context)) if matches!(origin, Some(DomainOrigin::Suppressed)) => {
                RuleSource::from(&context.source)
            }
            (Some(rule), _) => RuleSource::from(&rule.source),
            (None, _) => RuleSource::from(&Source::built_in(Layer::BuiltIn)),
        };
        let mut notes = Vec::from_iter(check.verdict_note(query));
        notes.extend(check.route_notes());
        Ok(Self {
            host: query.host.to_string(),
            port: query.port,
            allowed: check.verdict.is_ok(),
            rule: rule.map(|rule| rule.description),
            origin,
            source,
            notes,
        })
    }

    pub fn print(&self) -> Result<(), IoError> {
        print(format_args!("{}: {}", self.host, if self.allowed { "allowed" } else { "refused" }))?;
        let rule = match (&self.rule, self.origin) {
            (Some(rule), Some(DomainOrigin::Suppressed)) => {
                format!("agent_domains: none, which leaves out {rule}")
            }
            (Some(rule), _) => rule.clone(),
            (None, _) => "the default, as no rule covers it".to_owned(),
        };
        print(format_args!("  decided by {rule} ({})", self.source))?;
        self.notes.iter().try_for_each(|note| print(format_args!("  {note}")))
    }
}

/// The rule that allows or refuses a target.
struct DecidingRule {
    description: String,
    origin: Option<DomainOrigin>,
    source: Source,
}

impl DecidingRule {
    fn new(description: String, origin: Option<DomainOrigin>, source: &Source) -> Self {
        Self { description, origin, source: source.clone() }
    }
}

/// What the proxy would do with a connection to one host and port.
struct TargetCheck<'a> {
    resolved: &'a ResolvedPolicy<'a>,
    network: Network,
    target: Target,
    verdict: Result<(), Refusal>,
    has_route: bool,
    /// The rules allow the name, but the proxy refuses it after the lookup because it always resolves to loopback.
    is_refused_after_lookup: bool,
    /// The network mode is `ask`, and the connection would wait for the user's decision.
    needs_approval: bool,
    /// The connection is allowed only because the network mode is `observe`.
    is_observed: bool,
}

impl<'a> TargetCheck<'a> {
    fn new(resolved: &'a ResolvedPolicy<'a>, query: &HostQuery) -> Result<Self, Error> {
        let network = resolved.network();
        let rules = resolved.proxy_rules()?;
        let target = query.target();

        let mut verdict = rules.check_target(&target);
        let is_refused_after_lookup =
            verdict.is_ok() && resolves_to_closed_local_port(&network, &rules, &target);
        if is_refused_after_lookup {
            verdict = Err(Refusal::LocalPort);
        }
        let needs_approval =
            value_or_default(&network.mode) == Mode::Ask && verdict == Err(Refusal::NotListed);
        let is_observed = rules.observes(&target);
        if is_observed {
            verdict = Ok(());
        }
        let has_route = rules.route_for(&target).is_some();
        Ok(Self {
            resolved,
            network,
            target,
            verdict,
            has_route,
            is_refused_after_lookup,
            needs_approval,
            is_observed,
        })
    }

    fn deciding_rule(&self) -> Option<DecidingRule> {
        let Target { host, port } = &self.target;
        if (self.needs_approval || self.is_observed)
            && let Some(mode) = &self.network.mode
        {
            return Some(DecidingRule::new(format!("mode: {}", mode.value.name()), None, &mode.source));
        }
        if self.verdict == Err(Refusal::Port)
            && let Some(entry) = self.network.ports.last()
        {
            return Some(DecidingRule::new("the list of `ports`".to_owned(), None, &entry.source));
        }
        if self.is_refused_after_lookup {
            return None;
        }
        if let Some(source) = local_port_source(&self.network, &self.target) {
            return Some(DecidingRule::new(format!("local port {port}"), None, source));
        }
        if self.has_route
            && let Some(source) = route_source(&self.network, &self.target)
        {
            return Some(DecidingRule::new("its route".to_owned(), Some(DomainOrigin::Declared), source));
        }
        let (origin, domain) =
            self.resolved.domains().into_iter().find(|(_, domain)| domain.value.covers(host))?;
        Some(DecidingRule::new(domain.value.to_string(), Some(origin), &domain.source))
    }

    /// The reason for a refusal, or a condition on which the connection is allowed.
    fn verdict_note(&self, query: &HostQuery) -> Option<String> {
        if self.verdict == Err(Refusal::LocalPort) && query.port.is_none() {
            return Some("only local ports of this machine are open; ask with localhost:PORT".to_owned());
        }
        if self.needs_approval {
            return Some("unless you allow it while the connection waits".to_owned());
        }
        if let Err(refusal) = &self.verdict {
            return Some(refusal.explain(Some(&self.target), None).replace('\n', " "));
        }
        if let Some(pin) = self.network.pinned.get(&self.target.host.to_string()) {
            return Some(format!("its address is fixed at {} ({})", pin.value, pin.source));
        }
        let needs_lookup = matches!(self.target.host, Host::Name(_))
            && local_port_source(&self.network, &self.target).is_none();
        needs_lookup
            .then(|| "unless it resolves to a private address that the policy does not list".to_owned())
    }

    fn route_notes(&self) -> Vec<String> {
        if self.verdict.is_err() || !self.has_route {
            return Vec::new();
        }
        RouteSummary::of_agent(self.resolved)
            .into_iter()
            .filter(|route| route.covers(&self.target.host.to_string(), self.target.port))
            .flat_map(|route| route.lines())
            .map(|line| format!("route: {line}"))
            .collect()
    }
}

/// The source of a route that covers `target`.
fn route_source<'a>(network: &'a Network, target: &Target) -> Option<&'a Source> {
    let of_url = network.url_routes.values().find(|route| route.value.url.target == *target);
    of_url.map(|route| &route.source).or_else(|| Some(&network.routes.get(&target.host.to_string())?.source))
}

/// The source of the `local_ports` entry that opens `target`, if there is one.
fn local_port_source<'a>(network: &'a Network, target: &Target) -> Option<&'a Source> {
    if !target.host.is_localhost() {
        return None;
    }
    network.local_ports.iter().rfind(|entry| entry.value == target.port).map(|entry| &entry.source)
}

/// Whether `target` has a name such as `localhost`, and a port that the policy does not open on loopback.
fn resolves_to_closed_local_port(network: &Network, rules: &Rules, target: &Target) -> bool {
    let loopback = Target { host: Host::Address(Ipv4Addr::LOCALHOST.into()), port: target.port };
    matches!(target.host, Host::Name(_))
        && target.host.is_localhost()
        && local_port_source(network, target).is_none()
        && !network.pinned.contains_key(&target.host.to_string())
        && rules.check_target(&loopback).is_err()
}
