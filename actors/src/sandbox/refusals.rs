//! The connections that a session's proxies refused, for the report at its end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use airlock_proxy::{Refusal, Rules, Target};
use parking_lot::Mutex;

use crate::outcome::{NetworkSetting, Note};

/// The most refusals in the report. The audit log has them all.
const MAX_REPORTED: usize = 24;

struct RefusedConnection {
    tool: Option<String>,
    target: Target,
    /// The host's name, with secrets redacted.
    host: String,
    refusal: Refusal,
}

/// Collects the refusals of all of a session's proxies. Clones share one collection.
#[derive(Clone, Default)]
pub struct Refusals {
    refused: Arc<Mutex<Vec<RefusedConnection>>>,
    /// Whether a connection was made only because the mode is `observe`.
    observed: Arc<AtomicBool>,
}

impl Refusals {
    pub fn add(&self, tool: Option<String>, target: Target, host: String, refusal: Refusal) {
        let mut refused = self.refused.lock();
        let is_about_policy = matches!(
            refusal,
            Refusal::NotListed
                | Refusal::Port
                | Refusal::LocalPort
                | Refusal::PrivateAddress(_)
                | Refusal::RouteRule
                | Refusal::Handshake
        );
        let is_new =
            refused.iter().all(|old| (&old.tool, &old.target, &old.refusal) != (&tool, &target, &refusal));
        if is_about_policy && is_new && refused.len() <= MAX_REPORTED {
            refused.push(RefusedConnection { tool, target, host, refusal });
        }
    }

    pub fn add_observed(&self) {
        self.observed.store(true, Ordering::Relaxed);
    }

    /// A note for each sandbox and kind of refusal. `rules` are the agent's current rules, which may allow more by now.
    pub fn report(&self, rules: &Rules) -> Vec<Note> {
        let refused = self.refused.lock();
        let mut groups: BTreeMap<_, (BTreeSet<String>, BTreeSet<String>)> = BTreeMap::new();
        let (mut failed_handshakes, mut refusing_routes) = (BTreeSet::new(), BTreeSet::new());
        for connection in refused.iter().take(MAX_REPORTED) {
            match connection.refusal {
                Refusal::Handshake => _ = failed_handshakes.insert(connection.host.clone()),
                Refusal::RouteRule => _ = refusing_routes.insert(connection.host.clone()),
                _ if connection.is_resolved_by(rules) => {}
                _ => {
                    let PolicyFix { setting, target, entry } = connection.policy_fix();
                    let (targets, entries) = groups.entry((connection.tool.clone(), setting)).or_default();
                    targets.insert(target);
                    entries.insert(entry);
                }
            }
        }
        let mut notes = Vec::new();
        for ((tool, setting), (targets, entries)) in groups {
            notes.push(Note::ConnectionsRefused { tool, setting, targets, entries });
        }
        notes.extend(failed_handshakes.into_iter().map(|host| Note::RouteHandshakeFailed { host }));
        notes.extend(refusing_routes.into_iter().map(|host| Note::RouteRefused { host }));
        if refused.len() > MAX_REPORTED {
            notes.push(Note::MoreConnectionsRefused);
        }
        if self.observed.load(Ordering::Relaxed) {
            notes.push(Note::ConnectionsObserved);
        }
        notes
    }
}

/// The change to the policy that would allow a refused connection.
struct PolicyFix {
    setting: NetworkSetting,
    /// What was refused, as the report shows it.
    target: String,
    /// What to add to `setting`.
    entry: String,
}

impl RefusedConnection {
    /// Whether a change to the agent's rules has removed the cause of this refusal.
    fn is_resolved_by(&self, rules: &Rules) -> bool {
        match self.refusal {
            _ if self.tool.is_some() => false,
            Refusal::PrivateAddress(_) => false,
            Refusal::NotListed => rules.check_target(&self.target) != Err(Refusal::NotListed),
            _ => rules.check_target(&self.target).is_ok(),
        }
    }

    fn policy_fix(&self) -> PolicyFix {
        let (host, port) = (&self.host, self.target.port);
        let add_port =
            |setting| PolicyFix { setting, target: format!("{host}:{port}"), entry: port.to_string() };
        match &self.refusal {
            Refusal::PrivateAddress(address) => PolicyFix {
                setting: NetworkSetting::Hosts,
                target: format!("{host} (which leads to the private address {address})"),
                entry: format!("{host:?}: \"{address}\""),
            },
            Refusal::Port => add_port(NetworkSetting::Ports),
            Refusal::LocalPort => add_port(NetworkSetting::LocalPorts),
            _ => PolicyFix {
                setting: NetworkSetting::Domains,
                target: host.clone(),
                entry: format!("{host:?}"),
            },
        }
    }
}
