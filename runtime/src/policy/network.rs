//! The `network` section, of a policy or of a tool.

use std::net::IpAddr;

use airlock_proxy::{Host, HostPattern, Rules};

use super::PolicyError;
use super::values::parse_port;
use super::yaml::Node;

const KEYS: [&str; 3] = ["domains", "local_ports", "hosts"];
const LATER_KEYS: [&str; 9] =
    ["agent_domains", "agent_key", "mode", "ports", "publish", "upstream_proxy", "extra_ca", "routes", "log"];

pub fn parse(section: &Node) -> Result<Rules, PolicyError> {
    if !section.is_map() {
        return Ok(Rules { allowed: domains(section)?, ..Rules::default() });
    }
    let mut rules = Rules::default();
    for (key, value) in section.fields(&KEYS, &LATER_KEYS)? {
        match key {
            "domains" => rules.allowed = domains(value)?,
            "local_ports" => {
                rules.local_ports =
                    value.list().iter().map(|port| port.parse(parse_port)).collect::<Result<_, _>>()?
            }
            _ => {
                for (name, address) in value.entries()? {
                    if rules.pinned.insert(name.parse(pinned_name)?, address.parse(pinned_address)?).is_some()
                    {
                        return Err(name.error("this host is given twice; keep one"));
                    }
                }
            }
        }
    }
    Ok(rules)
}

pub fn parse_domain(text: &str) -> Result<HostPattern, String> {
    text.parse().map_err(|problem| format!("{text:?} cannot be allowed: {problem}"))
}

fn domains(list: &Node) -> Result<Vec<HostPattern>, PolicyError> {
    let is_none = |item: &&Node| item.text().is_ok_and(|text| text.eq_ignore_ascii_case("none"));
    match list.list() {
        [only] if is_none(&only) => Ok(Vec::new()),
        items => match items.iter().find(is_none) {
            Some(none) => Err(none.error("`none` cannot stand beside hosts; remove it or them")),
            None => items.iter().map(|item| item.parse(parse_domain)).collect(),
        },
    }
}

fn pinned_name(text: &str) -> Result<String, String> {
    match text.parse() {
        Ok(Host::Name(name)) => Ok(name),
        _ => Err(format!("{text:?} is not a host name; `hosts` maps one name to one address")),
    }
}

fn pinned_address(text: &str) -> Result<IpAddr, String> {
    match text.parse() {
        Ok(Host::Address(address)) => Ok(address),
        _ => Err(format!("{text:?} is not an IP address; write one like 127.0.0.1, without a port")),
    }
}
