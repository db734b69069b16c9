//! Counts each principal's live sessions and recent starts, across all its connections.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use crate::access::Bounds;

/// How long a start counts towards `max_spawns_per_hour`.
const WINDOW: Duration = Duration::from_secs(3600);

/// One unit of `max_sessions`. It is in use for as long as an `Arc` to it exists.
#[derive(Debug)]
pub struct Slot;

/// A principal has reached one of its bounds.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuotaError {
    #[error("this client is at its max_sessions of {max}; stop one of its sessions, or wait for one to end")]
    Sessions { max: usize },
    #[error("this client is at its max_spawns_per_hour of {max}; try again in {retry_seconds} s")]
    Spawns { max: usize, retry_seconds: u64 },
    #[error("this client is at its max_spawns_per_hour of 0; only the user can raise it")]
    NoSpawnsAllowed,
}

/// How much of its bounds a principal uses.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub sessions: usize,
    pub spawns_this_hour: usize,
}

/// Each principal's usage, by the principal's name.
#[derive(Default)]
pub struct QuotaLedger(HashMap<String, ClientUsage>);

#[derive(Default)]
struct ClientUsage {
    slots: Vec<Weak<Slot>>,
    /// Oldest first.
    spawns: VecDeque<Instant>,
}

impl QuotaLedger {
    pub fn usage(&self, principal: &str) -> Usage {
        let Some(usage) = self.0.get(principal) else { return Usage::default() };
        Usage {
            sessions: usage.slots.iter().filter(|slot| slot.strong_count() > 0).count(),
            spawns_this_hour: usage.spawns.iter().filter(|spawn| spawn.elapsed() < WINDOW).count(),
        }
    }

    /// Counts one start, and returns the slot for its session. A session that follows another one shares the slot
    /// `previous`, provided that the slot belongs to the same principal.
    pub fn reserve(
        &mut self,
        principal: &str,
        bounds: Bounds,
        previous: Option<Arc<Slot>>,
    ) -> Result<Arc<Slot>, QuotaError> {
        self.remove_expired();
        let usage = self.0.entry(principal.to_owned()).or_default();
        let reused = previous.filter(|slot| usage.owns(slot));
        if let Some(max) = bounds.max_sessions
            && reused.is_none()
            && usage.slots.len() >= max
        {
            return Err(QuotaError::Sessions { max });
        }
        if let Some(max) = bounds.max_spawns_per_hour {
            usage.check_spawns(max)?;
        }
        usage.spawns.push_back(Instant::now());
        Ok(reused.unwrap_or_else(|| usage.new_slot()))
    }

    fn remove_expired(&mut self) {
        self.0.retain(|_, usage| {
            usage.slots.retain(|slot| slot.strong_count() > 0);
            usage.spawns.retain(|spawn| spawn.elapsed() < WINDOW);
            !usage.slots.is_empty() || !usage.spawns.is_empty()
        });
    }
}

impl ClientUsage {
    fn owns(&self, slot: &Arc<Slot>) -> bool {
        self.slots.iter().any(|owned| owned.as_ptr() == Arc::as_ptr(slot))
    }

    fn new_slot(&mut self) -> Arc<Slot> {
        let slot = Arc::new(Slot);
        self.slots.push(Arc::downgrade(&slot));
        slot
    }

    fn check_spawns(&self, max: usize) -> Result<(), QuotaError> {
        if max == 0 {
            return Err(QuotaError::NoSpawnsAllowed);
        }
        let Some(excess) = self.spawns.len().checked_sub(max) else { return Ok(()) };
        // The count falls below the bound when the start at this index leaves the window.
        let remaining = WINDOW.saturating_sub(self.spawns[excess].elapsed());
        Err(QuotaError::Spawns { max, retry_seconds: remaining.as_secs() + 1 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_start_counts_for_an_hour_and_a_session_while_it_lives() {
        let bounds = Bounds { max_sessions: Some(1), max_spawns_per_hour: Some(2) };
        let mut ledger = QuotaLedger::default();
        let slot = ledger.reserve("a", bounds, None).unwrap();
        assert_eq!(ledger.reserve("a", bounds, None).unwrap_err(), QuotaError::Sessions { max: 1 });
        let foreign_slot = Some(Arc::new(Slot));
        assert_eq!(ledger.reserve("a", bounds, foreign_slot).unwrap_err(), QuotaError::Sessions { max: 1 });

        tokio::time::advance(WINDOW / 2).await;
        ledger.reserve("a", bounds, Some(slot)).unwrap();
        let error = ledger.reserve("a", bounds, None).unwrap_err();
        assert_eq!(error, QuotaError::Spawns { max: 2, retry_seconds: 1801 });

        tokio::time::advance(WINDOW / 2).await;
        ledger.reserve("a", bounds, None).unwrap();
        assert_eq!(ledger.usage("a"), Usage { sessions: 0, spawns_this_hour: 2 });
        assert_eq!(ledger.usage("b"), Usage::default());
    }
}
