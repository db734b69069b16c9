//! The rules of a running sandbox, which can be replaced at any time, and the connections that wait for the operator.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::hosts::{Host, Target};
use crate::rules::{Mode, Rules};

/// The most connections that may wait for the operator. Further connections are refused at once, so that waiting
/// clients cannot use up the slots of allowed clients. It also bounds the number of unanswered hosts.
const MAX_WAITING: usize = 64;
/// How long a connection waits for the operator.
const APPROVAL_TIMEOUT: Duration = Duration::from_secs(60);

/// The current rules of a running sandbox.
pub struct LiveRules {
    rules: ArcSwap<Rules>,
    replaced: Notify,
    allow_command: Option<String>,
    /// How many [`Attendance`]s exist. It stays locked while the rules are replaced.
    attendants: Mutex<usize>,
    approvals: Mutex<Approvals>,
}

#[derive(Default)]
struct Approvals {
    /// Each connection that waits for the operator, oldest first. Cancelling its token allows it once.
    waiting: Vec<(Target, CancellationToken)>,
    /// The hosts that were allowed once while no connection was waiting.
    allowed_next: BTreeSet<Host>,
    /// The hosts for which a connection has waited in vain.
    unanswered: BTreeSet<Host>,
}

/// What allows one connection, besides the rules.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Approval {
    None,
    /// The operator has allowed this connection, and no later one.
    Once,
}

impl Approval {
    /// The rules that apply to a connection to `host` with this approval.
    pub fn apply(self, rules: Arc<Rules>, host: &Host) -> Arc<Rules> {
        match self {
            Self::None => rules,
            Self::Once => Arc::new(rules.listing(host)),
        }
    }
}

/// Keeps a connection in the list of waiting connections until dropped.
pub struct WaitingGuard<'a> {
    rules: &'a LiveRules,
    target: &'a Target,
    allowed_once: CancellationToken,
    /// Whether no other connection was waiting for the same target.
    pub is_first: bool,
}

impl WaitingGuard<'_> {
    /// Waits for the operator. The caller must still check the rules.
    pub async fn wait(self) -> Approval {
        let decided = self.rules.wait_until(|rules| !rules.needs_approval(self.target));
        match timeout(APPROVAL_TIMEOUT, self.allowed_once.run_until_cancelled(decided)).await {
            Ok(None) => return Approval::Once,
            Ok(Some(())) => {}
            Err(_) => _ = self.rules.approvals.lock().unanswered.insert(self.target.host.clone()),
        }
        Approval::None
    }
}

impl Drop for WaitingGuard<'_> {
    fn drop(&mut self) {
        self.allowed_once.cancel();
        self.rules.approvals.lock().waiting.retain(|(_, token)| !token.is_cancelled());
    }
}

/// Counts as a person who can answer, until dropped.
pub struct Attendance(Arc<LiveRules>);

impl Drop for Attendance {
    fn drop(&mut self) {
        self.0.count_attendants(|count| count - 1);
    }
}

impl LiveRules {
    /// `allow_command` is the command that, followed by a host, allows that host. Refusal messages suggest it.
    pub fn new(rules: Rules, allow_command: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            rules: ArcSwap::from_pointee(rules),
            replaced: Notify::new(),
            allow_command,
            attendants: Mutex::default(),
            approvals: Mutex::default(),
        })
    }

    /// A snapshot of the rules.
    pub fn current(&self) -> Arc<Rules> {
        self.rules.load_full()
    }

    /// Replaces the rules. Open tunnels that the new rules would refuse are closed.
    pub fn replace(&self, rules: Rules) {
        let attendants = self.attendants.lock();
        self.store(rules, *attendants);
    }

    /// Marks the sandbox as attended.
    pub fn attend(self: &Arc<Self>) -> Attendance {
        self.count_attendants(|count| count + 1);
        Attendance(self.clone())
    }

    fn count_attendants(&self, change: impl FnOnce(usize) -> usize) {
        let mut attendants = self.attendants.lock();
        *attendants = change(*attendants);
        self.store(Rules::clone(&self.current()), *attendants);
    }

    fn store(&self, rules: Rules, attendants: usize) {
        self.rules.store(Arc::new(Rules { is_attended: attendants > 0, ..rules }));
        self.replaced.notify_waiters();
    }

    /// The target of each connection that waits for the operator, oldest first. A target can appear several times.
    pub fn waiting(&self) -> Vec<Target> {
        self.approvals.lock().waiting.iter().map(|(target, _)| target.clone()).collect()
    }

    /// Allows the connections that wait for `host`, or else the next connection to it.
    pub fn allow_once(&self, host: &Host) {
        let mut approvals = self.approvals.lock();
        let allowed = Vec::from_iter(approvals.waiting.extract_if(.., |(target, _)| target.host == *host));
        allowed.iter().for_each(|(_, token)| token.cancel());
        if allowed.is_empty() {
            approvals.allowed_next.insert(host.clone());
        }
        approvals.unanswered.remove(host);
    }

    /// Uses up an earlier [`Self::allow_once`] for `host`, if there is one.
    pub(super) fn take_approval(&self, host: &Host) -> Approval {
        if self.approvals.lock().allowed_next.remove(host) { Approval::Once } else { Approval::None }
    }

    /// Adds a connection to the list of waiting connections. Returns `None` if the connection must not wait.
    pub(super) fn add_waiting<'a>(&'a self, target: &'a Target) -> Option<WaitingGuard<'a>> {
        let mut approvals = self.approvals.lock();
        if self.current().mode == Mode::Ask {
            approvals.unanswered.clear();
        }
        // A person who has left an attached terminal must not slow down every attempt of the agent.
        let is_ignored =
            approvals.unanswered.contains(&target.host) || approvals.unanswered.len() >= MAX_WAITING;
        if approvals.waiting.len() >= MAX_WAITING || is_ignored {
            return None;
        }
        let is_first = approvals.waiting.iter().all(|(other, _)| other != target);
        let allowed_once = CancellationToken::new();
        approvals.waiting.push((target.clone(), allowed_once.clone()));
        Some(WaitingGuard { rules: self, target, allowed_once, is_first })
    }

    pub(super) fn allow_command(&self) -> Option<&str> {
        self.allow_command.as_deref()
    }

    /// Completes when the current rules satisfy `condition`, which may be at once.
    pub async fn wait_until(&self, condition: impl Fn(&Arc<Rules>) -> bool) {
        loop {
            let replaced = self.replaced.notified();
            if condition(&self.current()) {
                return;
            }
            replaced.await;
        }
    }
}
