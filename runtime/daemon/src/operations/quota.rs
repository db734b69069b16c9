//! Counts each principal's live sessions and recent starts, whatever connection they came by.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::access::{Bounds, Rights};

const WINDOW: Duration = Duration::from_secs(3600);

/// One session's share of `max_sessions`, for as long as anybody holds it.
pub struct Slot;

#[derive(Default)]
struct Ledger {
    slots: Vec<Weak<Slot>>,
    spawns: VecDeque<Instant>,
}

#[derive(Default)]
pub struct Quota(Mutex<HashMap<String, Ledger>>);

impl Quota {
    /// Live sessions, and starts within the last hour.
    pub fn used(&self, principal: &str) -> (usize, usize) {
        self.with(principal, |ledger| (ledger.slots.len(), ledger.spawns.len()))
    }

    /// Counts one start. A session that follows another takes over its slot, if that is `still_held`.
    pub fn take(
        &self,
        Rights { principal, bounds, .. }: &Rights,
        still_held: Option<Arc<Slot>>,
    ) -> Result<Arc<Slot>, String> {
        let Bounds { max_sessions, max_spawns_per_hour } = *bounds;
        self.with(&principal.name, |Ledger { slots, spawns }| {
            let still_held = still_held.filter(|held| slots.iter().any(|slot| slot.as_ptr() == Arc::as_ptr(held)));
            if let Some(most) = max_sessions.filter(|most| still_held.is_none() && slots.len() >= *most) {
                return Err(format!("this client is at its max_sessions of {most}; stop one of its sessions, or wait for one to end"));
            }
            if let Some(most) = max_spawns_per_hour.filter(|most| spawns.len() >= *most) {
                let freed = spawns.get(spawns.len() - most).map(|start| WINDOW.saturating_sub(start.elapsed()).as_secs() + 1);
                let advice = freed.map_or("only the user can raise it".to_owned(), |seconds| format!("try again in {seconds} s"));
                return Err(format!("this client is at its max_spawns_per_hour of {most}; {advice}"));
            }
            spawns.push_back(Instant::now());
            Ok(still_held.unwrap_or_else(|| {
                let slot = Arc::new(Slot);
                slots.push(Arc::downgrade(&slot));
                slot
            }))
        })
    }

    fn with<T>(&self, principal: &str, look: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledgers = self.0.lock();
        ledgers.retain(|_, Ledger { slots, spawns }| {
            slots.retain(|slot| slot.strong_count() > 0);
            spawns.retain(|start| start.elapsed() < WINDOW);
            !slots.is_empty() || !spawns.is_empty()
        });
        look(ledgers.entry(principal.to_owned()).or_default())
    }
}

#[cfg(test)]
mod tests {
    use airlock_actors::Principal;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_start_counts_for_an_hour_and_a_session_while_it_lives() {
        let bounds = Bounds { max_sessions: Some(1), max_spawns_per_hour: Some(2) };
        let rights = Rights {
            principal: Principal { name: "a".into(), owner: None },
            grants: [].into(),
            bounds,
            member: None,
        };
        let quota = Quota::default();
        let slot = quota.take(&rights, None).unwrap();
        assert!(quota.take(&rights, None).err().unwrap().contains("max_sessions"));
        assert!(quota.take(&rights, Some(Arc::new(Slot))).is_err());
        tokio::time::advance(WINDOW / 2).await;
        quota.take(&rights, Some(slot)).unwrap();
        assert!(quota.take(&rights, None).err().unwrap().ends_with("in 1801 s"));
        tokio::time::advance(WINDOW / 2).await;
        quota.take(&rights, None).unwrap();
        assert_eq!((quota.used("a"), quota.used("b")), ((0, 2), (0, 0)));
    }
}
