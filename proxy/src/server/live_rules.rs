//! The rules of a running sandbox, which can be replaced at any time, and the connections that wait for the operator.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::hosts::Target;
use crate::rules::Rules;

/// The most connections that may wait for the operator. Further connections are refused at once, so that waiting
/// clients cannot use up the slots of allowed clients.
const MAX_WAITING: usize = 64;

/// The current rules of a running sandbox.
pub struct LiveRules {
    rules: ArcSwap<Rules>,
    replaced: Notify,
    allow_command: Option<String>,
    /// The target of each connection that waits for the operator, oldest first.
    waiting: Mutex<Vec<Target>>,
}

/// Keeps a connection in the list of waiting connections until dropped.
pub struct WaitingGuard<'a> {
    rules: &'a LiveRules,
    target: &'a Target,
    /// Whether no other connection was waiting for the same target.
    pub is_first: bool,
}

impl Drop for WaitingGuard<'_> {
    fn drop(&mut self) {
        let mut waiting = self.rules.waiting.lock();
        if let Some(index) = waiting.iter().position(|target| target == self.target) {
            waiting.remove(index);
        }
    }
}

impl LiveRules {
    /// `allow_command` is the command that, followed by a host, allows that host. Refusal messages suggest it.
    pub fn new(rules: Rules, allow_command: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            rules: ArcSwap::from_pointee(rules),
            replaced: Notify::new(),
            allow_command,
            waiting: Mutex::default(),
        })
    }

    /// A snapshot of the rules.
    pub fn current(&self) -> Arc<Rules> {
        self.rules.load_full()
    }

    /// Replaces the rules. Open tunnels that the new rules would refuse are closed.
    pub fn replace(&self, rules: Rules) {
        self.rules.store(Arc::new(rules));
        self.replaced.notify_waiters();
    }

    /// The target of each connection that waits for the operator, oldest first. A target can appear several times.
    pub fn waiting(&self) -> Vec<Target> {
        self.waiting.lock().clone()
    }

    /// Adds a connection to the list of waiting connections. Returns `None` if the list is full.
    pub(super) fn add_waiting<'a>(&'a self, target: &'a Target) -> Option<WaitingGuard<'a>> {
        let mut waiting = self.waiting.lock();
        if waiting.len() >= MAX_WAITING {
            return None;
        }
        let is_first = !waiting.contains(target);
        waiting.push(target.clone());
        Some(WaitingGuard { rules: self, target, is_first })
    }

    pub(super) fn allow_command(&self) -> Option<&str> {
        self.allow_command.as_deref()
    }

    /// Completes when the current rules satisfy `condition`, which may be at once.
    pub(super) async fn wait_until(&self, condition: impl Fn(&Rules) -> bool) {
        loop {
            let replaced = self.replaced.notified();
            if condition(&self.current()) {
                return;
            }
            replaced.await;
        }
    }
}
