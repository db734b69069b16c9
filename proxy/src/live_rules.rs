//! A sandbox's rules while it runs: a snapshot that can be swapped.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::{Rules, Target};

/// More would take the room of clients that are allowed, and are refused at once.
const MOST_WAITING: usize = 64;

/// The rules in force.
pub struct LiveRules {
    rules: ArcSwap<Rules>,
    replaced: Notify,
    allow_command: Option<String>,
    /// A target for each connection that waits for the operator.
    waiting: Mutex<Vec<Target>>,
}

/// A connection's place among those that wait.
pub(crate) struct Waiting<'a> {
    rules: &'a LiveRules,
    target: &'a Target,
    /// Whether no other waits for that target.
    pub is_first: bool,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut waiting = self.rules.lock_waiting();
        waiting.iter().position(|target| target == self.target).map(|place| waiting.remove(place));
    }
}

impl LiveRules {
    /// `allow_command` is what an operator types, followed by a host, to allow that host.
    pub fn new(rules: Rules, allow_command: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            rules: ArcSwap::from_pointee(rules),
            replaced: Notify::new(),
            allow_command,
            waiting: Mutex::default(),
        })
    }

    /// The rules as they are now.
    pub fn current(&self) -> Arc<Rules> {
        self.rules.load_full()
    }

    /// Puts other rules in force. Tunnels that they would refuse are closed.
    pub fn replace(&self, rules: Rules) {
        self.rules.store(Arc::new(rules));
        self.replaced.notify_waiters();
    }

    /// What waits for the operator, the longest first, once for each connection.
    pub fn waiting(&self) -> Vec<Target> {
        self.lock_waiting().clone()
    }

    pub(crate) fn wait_for<'a>(&'a self, target: &'a Target) -> Option<Waiting<'a>> {
        let mut waiting = Some(self.lock_waiting()).filter(|waiting| waiting.len() < MOST_WAITING)?;
        let is_first = !waiting.contains(target);
        waiting.push(target.clone());
        Some(Waiting { rules: self, target, is_first })
    }

    fn lock_waiting(&self) -> MutexGuard<'_, Vec<Target>> {
        self.waiting.lock()
    }

    pub(crate) fn allow_command(&self) -> Option<&str> {
        self.allow_command.as_deref()
    }

    /// Returns once `holds` of the rules in force.
    pub(crate) async fn until(&self, holds: impl Fn(&Rules) -> bool) {
        loop {
            let replaced = self.replaced.notified();
            if holds(&self.current()) {
                return;
            }
            replaced.await;
        }
    }
}
