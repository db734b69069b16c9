//! What the policy should contain. The *origin* of an entry is the first file or variable that named it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use airlock_policy::language::{DatabaseVariable, Scheme, ServiceUrl};
use airlock_proxy::{Host, HostPattern, LOOPBACK, ServiceKind};

use super::note::Note;

/// The most routes, and the most local ports. More could not be reviewed on one screen.
const MAX_ENTRIES: usize = 40;

#[derive(Default)]
pub struct Findings {
    pub routes: Vec<FoundRoute>,
    pub domains: Vec<(HostPattern, String)>,
    /// The private addresses of the routes' hosts.
    pub pinned: BTreeMap<String, IpAddr>,
    /// The addresses that the user's own policy gives to names.
    pub pinned_by_user: BTreeMap<String, IpAddr>,
    pub local_ports: BTreeMap<u16, String>,
    pub published: BTreeMap<u16, String>,
    pub database_env: BTreeSet<DatabaseVariable>,
    /// Path rules as a policy spells them.
    pub fs: Vec<(String, String)>,
    /// Whether the base is `strict`.
    pub is_strict: bool,
    pub notes: Vec<Note>,
}

pub struct FoundRoute {
    pub url: ServiceUrl,
    pub kind: ServiceKind,
    pub credential: Option<FoundCredential>,
    /// A variable that the project's tools expect to be set.
    pub placeholder: Option<String>,
    pub origin: String,
    /// Whether the host may be on the user's own network. A public default or a mere download is not looked up.
    pub may_be_private: bool,
    /// Whether the project spells the URL with a password, which the route does not use.
    pub has_password_in_url: bool,
}

pub enum FoundCredential {
    Stored {
        name: Option<String>,
    },
    /// The project's settings take the token from this variable.
    Variable(String),
}

impl FoundRoute {
    pub fn new(url: ServiceUrl, kind: ServiceKind, origin: &str) -> Self {
        Self {
            url,
            kind,
            credential: None,
            placeholder: None,
            origin: origin.to_owned(),
            may_be_private: true,
            has_password_in_url: false,
        }
    }
}

impl Findings {
    pub fn note(&mut self, note: impl Into<Note>) {
        let note = note.into();
        let text = note.to_string();
        if self.notes.iter().all(|earlier| earlier.to_string() != text) {
            self.notes.push(note);
        }
    }

    /// Whether a route to `url` would be new and possible. If it is not possible, the user is told.
    pub fn wants_route(&mut self, url: &ServiceUrl, origin: &str) -> bool {
        let host = &url.target.host;
        // One port cannot serve two protocols.
        let is_taken = |route: &FoundRoute| {
            route.url == *url || (route.url.target == url.target && route.url.scheme != url.scheme)
        };
        if self.routes.iter().any(is_taken) {
            return false;
        }
        if self.routes.len() >= MAX_ENTRIES || self.notes.len() >= MAX_ENTRIES {
            self.note(Note::TooMany(MAX_ENTRIES));
            return false;
        }
        // An address may belong to this machine's cloud provider, or to any device on its network.
        if matches!(host, Host::Address(_)) && !host.is_localhost() {
            self.note(Note::Address { origin: origin.to_owned(), host: host.clone() });
            return false;
        }
        true
    }

    /// Adds a route that [`Self::wants_route`] has accepted.
    pub fn add_route(&mut self, route: FoundRoute) {
        if route.url.target.host.is_localhost() {
            self.add_local_port(route.url.target.port, &route.origin);
        }
        self.routes.push(route);
    }

    /// The local ports, with those of the SSH routes whose names resolve to 127.0.0.1 or ::1. `ssh` ignores the proxy, and
    /// `/etc/hosts` can lead it to the sandbox's own loopback.
    pub fn needed_local_ports(&self) -> BTreeMap<u16, &String> {
        let is_local = |host: &Host| {
            let name = host.to_string();
            self.pinned
                .get(&name)
                .or(self.pinned_by_user.get(&name))
                .is_some_and(|address| LOOPBACK.contains(address))
        };
        let ssh_routes = self.routes.iter().filter(|route| route.url.scheme == Scheme::Ssh);
        let local_routes = ssh_routes.filter(|route| is_local(&route.url.target.host));
        let listed = self.local_ports.iter().map(|(port, origin)| (*port, origin));
        local_routes.map(|route| (route.url.target.port, &route.origin)).chain(listed).collect()
    }

    pub fn add_local_port(&mut self, port: u16, origin: &str) {
        if self.local_ports.len() >= MAX_ENTRIES {
            self.note(Note::TooMany(MAX_ENTRIES));
        } else if port != 0 {
            self.local_ports.entry(port).or_insert_with(|| origin.to_owned());
        }
    }
}
