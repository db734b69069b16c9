//! The `network` section, of a policy or of a tool.

use std::collections::BTreeMap;
use std::net::IpAddr;

use airlock_base::AbsPath;
use airlock_proxy::{Host, HostPattern, Mode, Rules, UpstreamProxy};
use strum::{IntoStaticStr, VariantArray};

use super::error::unknown;
use super::values::{parse_bool, parse_choice, parse_port};
use super::yaml::Node;
use super::{MapKey, PolicyError, Reader, RouteRule, Sourced, routes, value_of};

const MODES: [&str; 3] = [Mode::Enforce.name(), Mode::Observe.name(), Mode::Ask.name()];
/// Each local port takes two of the descriptors that one message can carry.
const MAX_LOCAL_PORTS: usize = 100;

#[derive(Clone, Copy, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum NetworkKey {
    Domains,
    AgentDomains,
    AgentKey,
    Mode,
    Ports,
    LocalPorts,
    Publish,
    Hosts,
    UpstreamProxy,
    ExtraCa,
    Routes,
    Log,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Network {
    pub domains: Vec<Sourced<HostPattern>>,
    pub pinned: BTreeMap<String, Sourced<IpAddr>>,
    pub local_ports: Vec<Sourced<u16>>,
    /// If any is listed, the domains are allowed on these alone.
    pub ports: Vec<Sourced<u16>>,
    pub mode: Option<Sourced<Mode>>,
    /// Whether the agent's own domains are left out.
    pub without_agent_domains: Option<Sourced<bool>>,
    /// Whether the agent holds its real API key, rather than a stand-in.
    pub agent_holds_key: Option<Sourced<bool>>,
    /// Each a port of the host, and the one inside.
    pub published: Vec<Sourced<(u16, u16)>>,
    /// `None` within is a choice too: that of no proxy, whatever the launcher's variables say.
    pub upstream_proxy: Option<Sourced<Option<UpstreamProxy>>>,
    pub extra_ca: Vec<Sourced<AbsPath>>,
    /// By host.
    pub routes: BTreeMap<String, Sourced<RouteRule>>,
}

impl Network {
    pub fn merge(&mut self, stronger: Self) {
        let Self {
            domains,
            pinned,
            local_ports,
            ports,
            mode,
            without_agent_domains,
            agent_holds_key,
            published,
            upstream_proxy,
            extra_ca,
            routes,
        } = stronger;
        self.domains.extend(domains);
        self.pinned.extend(pinned);
        self.local_ports.extend(local_ports);
        self.ports.extend(ports);
        self.mode = mode.or(self.mode.take());
        self.without_agent_domains = without_agent_domains.or(self.without_agent_domains.take());
        self.agent_holds_key = agent_holds_key.or(self.agent_holds_key.take());
        self.published.retain(|old| published.iter().all(|new| new.value.0 != old.value.0));
        self.published.extend(published);
        self.upstream_proxy = upstream_proxy.or(self.upstream_proxy.take());
        self.extra_ca.extend(extra_ca);
        self.routes.extend(routes);
    }

    /// As the proxy takes it.
    pub fn rules(&self) -> Result<Rules, PolicyError> {
        let mut rules = Rules {
            allowed: self.domains.iter().map(|domain| domain.value.clone()).collect(),
            pinned: self.pinned.iter().map(|(name, address)| (name.clone(), address.value)).collect(),
            ports: self.ports.iter().map(|port| port.value).collect(),
            mode: value_of(&self.mode),
            routes: self.routes.iter().map(|(host, route)| route.value.for_proxy(host)).collect(),
            ..Rules::default()
        };
        for Sourced { value, source } in &self.local_ports {
            if rules.local_ports.insert(*value) && rules.local_ports.len() > MAX_LOCAL_PORTS {
                return Err(PolicyError::at(
                    source,
                    format_args!("there are more than {MAX_LOCAL_PORTS} local ports; list fewer"),
                ));
            }
        }
        for Sourced { value: (outside, inside), source } in &self.published {
            let problem = if rules.published.insert(*outside, *inside).is_some_and(|other| other != *inside) {
                format!("the host's port {outside} is published twice; keep one")
            } else if let Some(port) =
                [outside, inside].into_iter().find(|port| rules.local_ports.contains(port))
            {
                format!("port {port} is a local port too, which leads the other way; keep one")
            } else {
                continue;
            };
            return Err(PolicyError::at(source, problem));
        }
        Ok(rules)
    }
}

pub fn parse(section: &Node, reader: Reader<'_>) -> Result<Network, PolicyError> {
    if !section.is_map() {
        return Ok(Network { domains: domains(section, reader)?, ..Network::default() });
    }
    let mut network = Network::default();
    for (key, value) in section.fields::<NetworkKey>()? {
        let source = reader.source(value);
        let choice = |words| value.parse(|text| parse_choice(key.name(), text, words));
        match key {
            _ if value.is_unset() => {}
            NetworkKey::Domains => network.domains = domains(value, reader)?,
            NetworkKey::LocalPorts => network.local_ports = reader.values(value, parse_port)?,
            NetworkKey::AgentDomains => {
                network.without_agent_domains =
                    Some(Sourced { value: choice(&["merge", "none"])? == "none", source });
            }
            NetworkKey::Hosts => {
                for (name, address) in value.entries()? {
                    if network
                        .pinned
                        .insert(name.parse(pinned_name)?, reader.value(address, pinned_address)?)
                        .is_some()
                    {
                        return Err(name.error("this host is given twice; keep one"));
                    }
                }
            }
            NetworkKey::AgentKey => {
                network.agent_holds_key = Some(Sourced { value: choice(&["route", "env"])? == "env", source })
            }
            NetworkKey::Mode => network.mode = Some(reader.value(value, parse_mode)?),
            NetworkKey::Ports => network.ports = reader.values(value, parse_port)?,
            NetworkKey::Publish => network.published = reader.values(value, parse_publish)?,
            NetworkKey::ExtraCa => network.extra_ca = reader.values(value, |text| reader.path(text))?,
            NetworkKey::UpstreamProxy => network.upstream_proxy = Some(reader.value(value, upstream_proxy)?),
            NetworkKey::Routes => network.routes = routes::parse(value, reader)?,
            // Decisions are always logged.
            NetworkKey::Log => drop(value.parse(parse_bool)?),
        }
    }
    Ok(network)
}

pub fn parse_mode(text: &str) -> Result<Mode, String> {
    Mode::ALL
        .into_iter()
        .find(|mode| mode.name().eq_ignore_ascii_case(text))
        .ok_or_else(|| unknown("mode", text, MODES))
}

/// `PORT` or `HOSTPORT:PORT`.
pub fn parse_publish(text: &str) -> Result<(u16, u16), String> {
    if text.matches(':').count() > 1 {
        return Err(
            "a port is published on the host's loopback alone; write PORT or HOSTPORT:PORT".to_owned()
        );
    }
    let (outside, inside) = text.split_once(':').unwrap_or((text, text));
    Ok((parse_port(outside.trim())?, parse_port(inside.trim())?))
}

fn upstream_proxy(text: &str) -> Result<Option<UpstreamProxy>, String> {
    match text {
        _ if text.eq_ignore_ascii_case("none") => Ok(None),
        _ if text.contains(':') => UpstreamProxy::parse(text).map(Some).map_err(|error| error.to_string()),
        _ => {
            Err("this is not a proxy's address; write it like http://proxy.example:3128, or none".to_owned())
        }
    }
}

pub fn parse_domain(text: &str) -> Result<HostPattern, String> {
    if parse_bool(text).is_ok()
        || ["all", "any", "deny", "allow", "disabled"].iter().any(|word| text.eq_ignore_ascii_case(word))
    {
        return Err(format!(
            "{text:?} is no host; write none for no network, or \"*\" for every public host"
        ));
    }
    text.parse().map_err(|problem| format!("{text:?} cannot be allowed: {problem}"))
}

/// Whether a policy can name `host`.
pub fn can_list(host: &Host) -> bool {
    let text = host.to_string();
    text != "none" && parse_domain(&text).is_ok()
}

fn domains(list: &Node, reader: Reader<'_>) -> Result<Vec<Sourced<HostPattern>>, PolicyError> {
    let is_none = |item: &&Node| item.text().is_ok_and(|text| text.eq_ignore_ascii_case("none"));
    match list.list() {
        [only] if is_none(&only) => Ok(Vec::new()),
        items => match items.iter().find(is_none) {
            Some(none) => Err(none.error("`none` cannot stand beside hosts; remove it or them")),
            None => reader.values(list, parse_domain),
        },
    }
}

pub fn pinned_name(text: &str) -> Result<String, String> {
    match text.parse() {
        Ok(Host::Name(name)) => Ok(name),
        _ => Err(format!("{text:?} is not a host name; write one name, with no wildcard or port")),
    }
}

fn pinned_address(text: &str) -> Result<IpAddr, String> {
    match text.parse() {
        Ok(Host::Address(address)) => Ok(address),
        _ => Err(format!("{text:?} is not an IP address; write one like 127.0.0.1, without a port")),
    }
}
