//! A sandbox's network rules, and the pure functions that apply them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use crate::address_class::is_public;
use crate::{Host, HostPattern, Refusal, Target};

/// The addresses at which a local port is offered inside and dialled outside.
pub const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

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
}

/// How to find the addresses of a target that the rules allow.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Route<'a> {
    Known(Vec<IpAddr>),
    LookUp(&'a str),
}

impl Rules {
    /// Decides by the name alone, so that a refused name is never looked up.
    pub(crate) fn route<'a>(&self, target: &'a Target) -> Result<Route<'a>, Refusal> {
        if target.host.is_localhost() && self.local_ports.contains(&target.port) {
            return Ok(Route::Known(LOOPBACK.into()));
        }
        if !self.allowed.iter().any(|pattern| pattern.covers(&target.host)) {
            return Err(if target.host.is_localhost() { Refusal::LocalPort } else { Refusal::NotListed });
        }
        if !self.ports.is_empty() && !self.ports.contains(&target.port) {
            return Err(Refusal::Port);
        }
        Ok(match &target.host {
            Host::Address(address) => Route::Known(vec![*address]),
            Host::Name(name) => {
                self.pinned.get(name).map_or(Route::LookUp(name), |pin| Route::Known(vec![*pin]))
            }
        })
    }

    /// Whether `target` may be asked for. A name must then still pass the private-address guard.
    pub fn admit(&self, target: &Target) -> Result<(), Refusal> {
        self.route(target).map(drop)
    }

    /// Whether `address`, at which `target` was found, could be dialled for it.
    pub(crate) fn would_dial(&self, target: &Target, address: IpAddr) -> bool {
        self.route(target).is_ok_and(|route| match route {
            Route::Known(addresses) => addresses.contains(&address),
            Route::LookUp(_) => self.guard(&[address]).is_ok(),
        })
    }

    /// Those of a name's addresses that may be dialled.
    pub(crate) fn guard(&self, resolved: &[IpAddr]) -> Result<Vec<IpAddr>, Refusal> {
        let (permitted, private): (Vec<_>, Vec<_>) =
            resolved.iter().map(IpAddr::to_canonical).partition(|address| {
                is_public(*address) || self.allowed.iter().any(|pattern| pattern.lists(*address))
            });
        match private.first() {
            Some(address) if permitted.is_empty() => Err(Refusal::PrivateAddress(*address)),
            _ => Ok(permitted),
        }
    }

    /// The addresses inside a sandbox at which its local ports are offered.
    pub fn local_addresses(&self) -> impl Iterator<Item = std::net::SocketAddr> {
        self.local_ports.iter().flat_map(|port| LOOPBACK.map(|address| (address, *port).into()))
    }
}
