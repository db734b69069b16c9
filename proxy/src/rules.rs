//! A sandbox's network rules, and the pure functions that apply them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

use crate::address_class::is_public;
use crate::{Host, HostPattern, Refusal, Route, Target};

/// The addresses at which a local port is offered inside and dialled outside.
pub const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// What becomes of a connection that no rule allows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// It is refused.
    #[default]
    Enforce,
    /// It is logged and made. The private-address guard stays on.
    Observe,
    /// It waits for the operator.
    Ask,
}

impl Mode {
    /// Every mode.
    pub const ALL: [Self; 3] = [Self::Enforce, Self::Observe, Self::Ask];

    /// As a policy writes it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Observe => "observe",
            Self::Ask => "ask",
        }
    }
}

/// What one sandbox may reach. The default is nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    /// The hosts that may be asked for.
    pub allowed: Vec<HostPattern>,
    /// On which ports; if none is listed, on any.
    pub ports: BTreeSet<u16>,
    /// Fixed answers for names, which the private-address guard accepts. They allow nothing.
    pub pinned: BTreeMap<String, IpAddr>,
    /// Ports on the host's loopback.
    pub local_ports: BTreeSet<u16>,
    /// Ports on the host's loopback, each with the port inside that it leads to.
    pub published: BTreeMap<u16, u16>,
    /// The hosts whose requests the proxy reads.
    pub routes: Vec<Route>,
    /// What becomes of the rest.
    pub mode: Mode,
    /// What the operator has allowed or denied by hand, in order. A denial beats all but a later entry here.
    pub by_hand: Vec<(HostPattern, bool)>,
}

/// How to find the addresses of a target that the rules allow.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Way<'a> {
    Known(Vec<IpAddr>),
    LookUp(&'a str),
}

impl Rules {
    /// Decides by the name alone, so that a refused name is never looked up.
    pub(crate) fn way<'a>(&self, target: &'a Target) -> Result<Way<'a>, Refusal> {
        if self.denies(&target.host) {
            return Err(Refusal::Denied);
        }
        if target.host.is_localhost() && self.local_ports.contains(&target.port) {
            return Ok(Way::Known(LOOPBACK.into()));
        }
        if !self.lists(&target.host) && !self.route_for(target).is_some_and(|route| route.opens) {
            return Err(if target.host.is_localhost() { Refusal::LocalPort } else { Refusal::NotListed });
        }
        if !self.ports.is_empty() && !self.ports.contains(&target.port) {
            return Err(Refusal::Port);
        }
        Ok(self.way_to(&target.host))
    }

    /// The same in the mode in force, with the refusal that observing has waived.
    pub(crate) fn way_in_mode<'a>(&self, target: &'a Target) -> Result<(Way<'a>, Option<Refusal>), Refusal> {
        match (self.way(target), &target.host) {
            (Ok(way), _) => Ok((way, None)),
            (Err(waived @ (Refusal::NotListed | Refusal::Port)), host) if self.mode == Mode::Observe => {
                if let Host::Address(address) = host {
                    self.guard(&[*address])?;
                }
                Ok((self.way_to(host), Some(waived)))
            }
            (Err(refusal), _) => Err(refusal),
        }
    }

    fn way_to<'a>(&self, host: &'a Host) -> Way<'a> {
        match host {
            Host::Address(address) => Way::Known(vec![*address]),
            Host::Name(name) => self.pinned.get(name).map_or(Way::LookUp(name), |pin| Way::Known(vec![*pin])),
        }
    }

    fn denies(&self, host: &Host) -> bool {
        self.by_hand
            .iter()
            .rfind(|(pattern, _)| pattern.covers(host))
            .is_some_and(|(_, is_allowed)| !is_allowed)
    }

    fn lists(&self, host: &Host) -> bool {
        self.patterns().any(|pattern| pattern.covers(host))
    }

    /// Whether any host could be allowed.
    pub fn reaches_hosts(&self) -> bool {
        !self.allowed.is_empty() || self.routes.iter().any(|route| route.opens) || self.mode != Mode::Enforce
    }

    /// The route that takes the connections to `target`, if they are allowed.
    pub fn route_for(&self, target: &Target) -> Option<&Route> {
        self.routes.iter().find(|route| route.covers(target))
    }

    /// Whether `host` gets an address inside: a connection to some port of it could be allowed.
    pub(crate) fn admit_name(&self, host: &Host) -> Result<(), Refusal> {
        let has_route = self.routes.iter().any(|route| route.opens && route.host == *host);
        match self.denies(host) {
            true => Err(Refusal::Denied),
            false if self.mode != Mode::Enforce || has_route || self.lists(host) => Ok(()),
            false => Err(Refusal::NotListed),
        }
    }

    /// The IPv4 ranges that programs inside can dial without a proxy: the one from which names get their addresses,
    /// and those that are listed. Loopback stays the sandbox's own.
    pub fn caught(&self) -> Vec<Ipv4Net> {
        let listed = self.allowed.iter().filter_map(|pattern| match pattern {
            HostPattern::Exact(Host::Address(IpAddr::V4(address))) => Some(Ipv4Net::from(*address)),
            HostPattern::Range(IpNet::V4(range)) => Some(range.trunc()),
            _ => None,
        });
        listed.filter(|range| !range.addr().is_loopback()).chain([crate::names::RANGE]).collect()
    }

    fn patterns(&self) -> impl Iterator<Item = &HostPattern> {
        self.allowed
            .iter()
            .chain(self.by_hand.iter().filter(|(_, is_allowed)| *is_allowed).map(|(pattern, _)| pattern))
    }

    /// Whether `target` is to wait for the operator.
    pub(crate) fn asks_about(&self, target: &Target) -> bool {
        self.mode == Mode::Ask && self.admit(target) == Err(Refusal::NotListed)
    }

    /// Whether the mode lets `target` through, though no rule allows it.
    pub fn observes(&self, target: &Target) -> bool {
        self.way_in_mode(target).is_ok_and(|(_, waived)| waived.is_some())
    }

    /// Whether `target` may be asked for. A name must then still pass the private-address guard.
    pub fn admit(&self, target: &Target) -> Result<(), Refusal> {
        self.way(target).map(drop)
    }

    /// Whether `address`, at which `target` was found, could be dialled for it. An upstream proxy gives none.
    pub(crate) fn would_dial(&self, target: &Target, address: Option<IpAddr>) -> bool {
        self.way_in_mode(target).is_ok_and(|(way, _)| match (way, address) {
            (_, None) => true,
            (Way::Known(addresses), Some(address)) => addresses.contains(&address),
            (Way::LookUp(_), Some(address)) => self.guard(&[address]).is_ok(),
        })
    }

    /// Those of a name's addresses that may be dialled.
    pub(crate) fn guard(&self, resolved: &[IpAddr]) -> Result<Vec<IpAddr>, Refusal> {
        let is_permitted = |address: &IpAddr| {
            let by_hand = self
                .by_hand
                .iter()
                .rfind(|(pattern, _)| pattern.lists(*address))
                .map(|(_, is_allowed)| *is_allowed);
            by_hand.unwrap_or_else(|| {
                is_public(*address) || self.allowed.iter().any(|pattern| pattern.lists(*address))
            })
        };
        let (permitted, private): (Vec<_>, Vec<_>) =
            resolved.iter().map(IpAddr::to_canonical).partition(is_permitted);
        match private.first() {
            Some(address) if permitted.is_empty() && is_public(*address) => Err(Refusal::Denied),
            Some(address) if permitted.is_empty() => Err(Refusal::PrivateAddress(*address)),
            _ => Ok(permitted),
        }
    }

    /// The addresses inside a sandbox at which its local ports are offered.
    pub fn local_addresses(&self) -> impl Iterator<Item = std::net::SocketAddr> {
        self.local_ports.iter().flat_map(|port| LOOPBACK.map(|address| (address, *port).into()))
    }
}
