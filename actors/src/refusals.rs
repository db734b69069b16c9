//! The connections that a session's proxies refused, for the report at its end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use airlock_proxy::{HostPattern, Refusal, Rules, Target};
use parking_lot::Mutex;

/// The report is for people; the audit log has them all.
const MOST: usize = 24;

struct Refused {
    tool: Option<String>,
    target: Target,
    /// The host as it may be shown.
    host: String,
    why: Refusal,
}

#[derive(Clone, Default)]
pub struct Refusals {
    seen: Arc<Mutex<Vec<Refused>>>,
    /// Whether a connection was made only because the mode is `observe`.
    observed: Arc<AtomicBool>,
    /// Hosts that the agent tries by itself, and works without.
    quiet: Arc<[HostPattern]>,
}

impl Refusals {
    pub fn new(quiet: Vec<HostPattern>) -> Self {
        Self { seen: Arc::default(), observed: Arc::default(), quiet: quiet.into() }
    }

    pub fn add(&self, tool: Option<String>, target: Target, host: String, why: Refusal) {
        let mut seen = self.seen.lock();
        let is_about_policy = matches!(
            why,
            Refusal::NotListed
                | Refusal::Port
                | Refusal::LocalPort
                | Refusal::PrivateAddress(_)
                | Refusal::RouteRule
                | Refusal::Handshake
        );
        let is_quiet = tool.is_none() && self.quiet.iter().any(|pattern| pattern.covers(&target.host));
        let is_new = seen.iter().all(|old| (&old.tool, &old.target, &old.why) != (&tool, &target, &why));
        if is_about_policy && !is_quiet && is_new && seen.len() <= MOST {
            seen.push(Refused { tool, target, host, why });
        }
    }

    pub fn note_observed(&self) {
        self.observed.store(true, Ordering::Relaxed);
    }

    /// A line for each sandbox and kind of refusal. `rules` are the agent's, which may allow more by now.
    pub fn report(&self, rules: &Rules) -> Vec<String> {
        let seen = self.seen.lock();
        let mut groups: BTreeMap<_, (BTreeSet<String>, BTreeSet<String>)> = BTreeMap::new();
        let mut on_routes = BTreeSet::new();
        for Refused { tool, target, host, why } in seen.iter().take(MOST) {
            let (key, refused, entry) = match why {
                Refusal::PrivateAddress(address) => (
                    "hosts",
                    format!("{host} (which leads to the private address {address})"),
                    format!("{host:?}: \"{address}\""),
                ),
                Refusal::RouteRule => {
                    on_routes.insert(format!("the route to {host} refused requests; `airlock daemon logs` shows their methods and paths"));
                    continue;
                }
                Refusal::Handshake => {
                    on_routes.insert(format!("a client of the route to {host} did not complete TLS; it must use https://, and trust $SSL_CERT_FILE"));
                    continue;
                }
                Refusal::NotListed
                    if tool.is_none() && rules.check_target(target) != Err(Refusal::NotListed) =>
                {
                    continue;
                }
                _ if tool.is_none() && rules.check_target(target).is_ok() => continue,
                Refusal::Port => ("ports", format!("{host}:{}", target.port), target.port.to_string()),
                Refusal::LocalPort => {
                    ("local_ports", format!("{host}:{}", target.port), target.port.to_string())
                }
                _ => ("domains", host.clone(), format!("{host:?}")),
            };
            let group = groups.entry((tool, key)).or_default();
            group.0.insert(refused);
            group.1.insert(entry);
        }
        let join = |words: BTreeSet<String>| Vec::from_iter(words).join(", ");
        let lines = groups.into_iter().map(|((tool, key), (refused, entries))| {
            let (refused, entries) = (join(refused), join(entries));
            let value = if key == "hosts" { format!("{{{entries}}}") } else { format!("[{entries}]") };
            let (who, place) = match tool {
                Some(tool) => (format!("the tool {tool}"), "that tool's policy"),
                None => ("the session".to_owned(), "the policy"),
            };
            format!("{who} was refused {refused}; to allow that, add to {place}: network: {{{key}: {value}}}")
        });
        let more = (seen.len() > MOST)
            .then(|| "the session was refused yet more hosts; `airlock daemon logs` shows them".to_owned());
        let observed = self.observed.load(Ordering::Relaxed).then(|| "the session reached hosts that no rule allows, as it was only observed; `airlock learn` lists them".to_owned());
        lines.chain(on_routes).chain(more).chain(observed).collect()
    }
}
