//! Whether a session can reach one host. Nothing is looked up or dialled.

use std::str::FromStr;

use airlock_base::output::print;
use airlock_policy::blueprint::{Blueprint, Origin};
use airlock_policy::language::value_of;
use airlock_policy::summary::Cited;
use airlock_policy::summary::routes::RouteSummary;
use airlock_proxy::{Host, HostError, Mode, Refusal, Target};
use serde::Serialize;

use crate::Error;

/// A host, with or without a port; or a URL.
#[derive(Clone)]
pub struct Question {
    host: Host,
    port: Option<u16>,
}

impl FromStr for Question {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        match text.parse() {
            Ok(host) => Ok(Self { host, port: None }),
            Err(HostError::Port) => text.parse().map(|Target { host, port }| Self { host, port: Some(port) }),
            Err(error) => {
                let url = url::Url::parse(text).map_err(|_| error.clone())?;
                Ok(Self { host: url.host_str().ok_or(error)?.parse()?, port: url.port_or_known_default() })
            }
        }
    }
}

#[derive(Serialize)]
pub struct HostAnswer {
    host: String,
    port: Option<u16>,
    allowed: bool,
    /// The deciding rule; `None` if no rule covers the host.
    rule: Option<String>,
    origin: Option<Origin>,
    #[serde(flatten)]
    from: Cited,
    notes: Vec<String>,
}

impl HostAnswer {
    pub fn new(blueprint: &Blueprint<'_>, Question { host, port }: &Question) -> Result<Self, Error> {
        let (network, target) =
            (blueprint.network(), Target { host: host.clone(), port: port.unwrap_or(443) });
        let rules = blueprint.rules()?;
        let (verdict, route) = (rules.check_target(&target), rules.route_for(&target));
        let local =
            network.local_ports.iter().rfind(|local| host.is_localhost() && local.value == target.port);
        let local = local.map(|local| (format!("local port {}", local.value), None, local.source.clone()));
        let listed = blueprint.domains().into_iter().find(|(_, domain)| domain.value.covers(host));
        let decider = local
            .clone()
            .or(route
                .and(network.routes.get(&host.to_string()))
                .map(|route| ("its route".to_owned(), Some(Origin::Declared), route.source.clone())))
            .or(listed.map(|(origin, domain)| (domain.value.to_string(), Some(origin), domain.source)));
        let pin = network.pinned.get(&host.to_string());
        // The guard refuses this name, as it always leads to this machine.
        let is_guarded = verdict.is_ok()
            && local.is_none()
            && pin.is_none()
            && host.is_localhost()
            && rules
                .check_target(&Target { host: Host::Address([127, 0, 0, 1].into()), ..target.clone() })
                .is_err()
            && matches!(host, Host::Name(_));
        let verdict = if is_guarded { Err(Refusal::LocalPort) } else { verdict };
        let is_asked = value_of(&network.mode) == Mode::Ask && verdict == Err(Refusal::NotListed);
        let is_observed = rules.observes(&target);
        let verdict = if is_observed { Ok(()) } else { verdict };
        let mut notes = match (&verdict, pin) {
            (Err(Refusal::LocalPort), _) if port.is_none() => {
                vec!["only local ports of this machine are open; ask with localhost:PORT".to_owned()]
            }
            _ if is_asked => vec!["unless you allow it while the connection waits".to_owned()],
            (Err(refusal), _) => vec![refusal.explain(Some(&target), None).replace('\n', " ")],
            (Ok(()), Some(pin)) => vec![format!("its address is fixed at {} ({})", pin.value, pin.source)],
            (Ok(()), None) if matches!(host, Host::Name(_)) && local.is_none() => {
                vec!["unless it resolves to a private address that the policy does not list".to_owned()]
            }
            (Ok(()), None) => Vec::new(),
        };
        let routes = RouteSummary::of_agent(blueprint)
            .into_iter()
            .filter(|each| verdict.is_ok() && route.is_some() && each.covers(&host.to_string(), target.port));
        notes.extend(routes.flat_map(|route| route.lines()).map(|line| format!("route: {line}")));
        let decider = decider.filter(|_| !is_guarded);
        let narrowing = network.ports.last().filter(|_| verdict == Err(Refusal::Port));
        let decider =
            narrowing.map(|port| ("the list of `ports`".to_owned(), None, port.source.clone())).or(decider);
        let mode = network.mode.as_ref().filter(|_| is_asked || is_observed);
        let decider =
            mode.map(|mode| (format!("mode: {}", mode.value.name()), None, mode.source.clone())).or(decider);
        let built_in = airlock_sandbox::Source::built_in(airlock_sandbox::Layer::BuiltIn);
        let source = match (&decider, &network.without_agent_domains) {
            (Some((_, Some(Origin::Suppressed), _)), Some(switch)) => &switch.source,
            (Some((.., source)), _) => source,
            (None, _) => &built_in,
        };
        Ok(Self {
            host: host.to_string(),
            port: *port,
            allowed: verdict.is_ok(),
            from: source.into(),
            origin: decider.as_ref().and_then(|(_, origin, _)| *origin),
            rule: decider.map(|(rule, ..)| rule),
            notes,
        })
    }

    pub fn print(&self) -> Result<(), Error> {
        print(format_args!("{}: {}", self.host, if self.allowed { "allowed" } else { "refused" }))?;
        let rule = match (&self.rule, self.origin) {
            (Some(rule), Some(Origin::Suppressed)) => format!("agent_domains: none, which leaves out {rule}"),
            (Some(rule), _) => rule.clone(),
            (None, _) => "the default, as no rule covers it".to_owned(),
        };
        print(format_args!("  decided by {rule} ({})", self.from))?;
        Ok(self.notes.iter().try_for_each(|note| print(format_args!("  {note}")))?)
    }
}
