//! The `network` section, of a policy or of a tool.

use std::collections::BTreeMap;
use std::net::IpAddr;

use airlock_proxy::{Host, HostPattern, Mode, Rules};
use serde_json::{Value, json};
use url::Url;

use super::error::unknown;
use super::unenforced::Unenforced;
use super::values::{parse_bool, parse_choice, parse_port};
use super::yaml::Node;
use super::{PolicyError, Reader, Sourced, routes, value_of};

#[rustfmt::skip]
pub const KEYS: [&str; 12] = [
    "domains", "agent_domains", "agent_key", "mode", "ports", "local_ports", "publish", "hosts", "upstream_proxy",
    "extra_ca", "routes", "log",
];
const MODES: [&str; 3] = [Mode::Enforce.name(), Mode::Observe.name(), Mode::Ask.name()];
/// Each local port takes two of the descriptors that one message can carry.
const MAX_LOCAL_PORTS: usize = 100;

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
    /// For each route's host, the secret that it needs.
    pub route_secrets: BTreeMap<String, Sourced<String>>,
    pub unenforced: Unenforced,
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
            route_secrets,
            unenforced,
        } = stronger;
        self.domains.extend(domains);
        self.pinned.extend(pinned);
        self.local_ports.extend(local_ports);
        self.ports.extend(ports);
        self.mode = mode.or(self.mode.take());
        self.without_agent_domains = without_agent_domains.or(self.without_agent_domains.take());
        self.route_secrets.extend(route_secrets);
        self.unenforced.merge(unenforced);
    }

    /// As the proxy takes it.
    pub fn rules(&self) -> Result<Rules, PolicyError> {
        let mut rules = Rules {
            allowed: self.domains.iter().map(|domain| domain.value.clone()).collect(),
            pinned: self.pinned.iter().map(|(name, address)| (name.clone(), address.value)).collect(),
            ports: self.ports.iter().map(|port| port.value).collect(),
            mode: value_of(&self.mode),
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
        Ok(rules)
    }
}

pub fn parse(section: &Node, reader: Reader<'_>) -> Result<Network, PolicyError> {
    if !section.is_map() {
        return Ok(Network { domains: domains(section, reader)?, ..Network::default() });
    }
    let mut network = Network::default();
    for (key, value) in section.fields(&KEYS)? {
        let (later, source) = (&mut network.unenforced, reader.source(value));
        let choice = |words| value.parse(|text| parse_choice(key, text, words));
        let each = |parse: &dyn Fn(&str) -> Result<Value, String>| -> Result<Vec<Value>, PolicyError> {
            value.list().iter().map(|item| item.parse(parse)).collect()
        };
        match key {
            _ if value.is_unset() => {}
            "domains" => network.domains = domains(value, reader)?,
            "local_ports" => network.local_ports = reader.values(value, parse_port)?,
            "agent_domains" => {
                network.without_agent_domains =
                    Some(Sourced { value: choice(&["merge", "none"])? == "none", source });
            }
            "hosts" => {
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
            "agent_key" => later.choose(key, choice(&["route", "env"])?, &["env"], source),
            "mode" => network.mode = Some(reader.value(value, parse_mode)?),
            "ports" => network.ports = reader.values(value, parse_port)?,
            "publish" => later.list(key, each(&|text| parse_publish(text).map(Value::from))?, source),
            "extra_ca" => {
                later.list(key, each(&|text| reader.path(text).map(|path| json!(path.to_string())))?, source)
            }
            "upstream_proxy" => later.set(key, value.parse(upstream_proxy)?, source),
            "routes" => routes::parse(value, reader, &mut network)?,
            // Decisions are always logged.
            _ => drop(value.parse(parse_bool)?),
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

/// `PORT` or `HOSTPORT:PORT`, in the second form.
pub fn parse_publish(text: &str) -> Result<String, String> {
    let (outside, inside) = text.split_once(':').unwrap_or((text, text));
    Ok(format!("{}:{}", parse_port(outside.trim())?, parse_port(inside.trim())?))
}

/// Without its credentials, which are not for showing.
fn upstream_proxy(text: &str) -> Result<String, &'static str> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.map(|url| url.origin().ascii_serialization())
        .ok_or("this is not a proxy's address; write it like http://proxy.example:3128")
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
