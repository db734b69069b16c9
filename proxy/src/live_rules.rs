//! A sandbox's rules while it runs: a snapshot that can be swapped.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::Notify;

use crate::Rules;

/// The rules in force.
pub struct LiveRules {
    rules: ArcSwap<Rules>,
    replaced: Notify,
    allow_command: Option<String>,
}

impl LiveRules {
    /// `allow_command` is what an operator types, followed by a host, to allow that host.
    pub fn new(rules: Rules, allow_command: Option<String>) -> Arc<Self> {
        Arc::new(Self { rules: ArcSwap::from_pointee(rules), replaced: Notify::new(), allow_command })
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
