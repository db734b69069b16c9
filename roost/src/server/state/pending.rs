//! Sign-ins that are in progress. They are kept only in memory, and expire after a few minutes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::user::User;
use crate::server::http_error::{HttpError, HttpResult};

const DEVICE_CODE_LIFETIME: Duration = Duration::from_secs(600);
const AUTHORIZATION_CODE_LIFETIME: Duration = Duration::from_secs(120);
const MAX_ENTRIES: usize = 4096;
const MAX_ENTRIES_PER_SOURCE: usize = 32;

pub struct PendingSignIns {
    pub devices: ExpiringList<PendingDevice>,
    pub authorizations: ExpiringList<PendingAuthorization>,
}

impl PendingSignIns {
    pub fn new() -> Self {
        Self {
            devices: ExpiringList::new(DEVICE_CODE_LIFETIME),
            authorizations: ExpiringList::new(AUTHORIZATION_CODE_LIFETIME),
        }
    }
}

/// An `airlock login` that has not yet collected its token.
pub struct PendingDevice {
    pub device_code: String,
    /// The code that the user types, without its dash.
    pub user_code: String,
    pub label: String,
    /// The user who has entered the code, if any user has.
    pub approver: Option<User>,
}

/// An OAuth authorization code that an MCP client has not yet exchanged for tokens.
pub struct PendingAuthorization {
    pub code: String,
    pub client_id: String,
    pub client_name: String,
    pub redirect_uri: String,
    pub code_challenge: String,
    pub approver: User,
}

/// A list of limited size whose entries expire.
pub struct ExpiringList<T> {
    /// The oldest entry is first.
    entries: Mutex<VecDeque<Entry<T>>>,
    lifetime: Duration,
}

struct Entry<T> {
    created: Instant,
    source: String,
    value: T,
}

impl<T> ExpiringList<T> {
    fn new(lifetime: Duration) -> Self {
        Self { entries: Mutex::default(), lifetime }
    }

    fn lock_and_prune(&self) -> MutexGuard<'_, VecDeque<Entry<T>>> {
        let mut entries = self.entries.lock();
        while entries.pop_front_if(|entry| entry.created.elapsed() >= self.lifetime).is_some() {}
        entries
    }

    /// `source` is the IP address or the user whose limit the entry counts against.
    pub fn insert(&self, source: String, value: T) -> HttpResult<()> {
        let mut entries = self.lock_and_prune();
        let source_count = entries.iter().filter(|entry| entry.source == source).count();
        if entries.len() >= MAX_ENTRIES || source_count >= MAX_ENTRIES_PER_SOURCE {
            return Err(HttpError::TooManySignIns);
        }
        entries.push_back(Entry { created: Instant::now(), source, value });
        Ok(())
    }

    pub fn contains(&self, predicate: impl Fn(&T) -> bool) -> bool {
        self.lock_and_prune().iter().any(|entry| predicate(&entry.value))
    }

    /// Calls `update` on the first value that matches `predicate`, and returns the result of `update`.
    pub fn update<R>(&self, predicate: impl Fn(&T) -> bool, update: impl FnOnce(&mut T) -> R) -> Option<R> {
        let mut entries = self.lock_and_prune();
        let entry = entries.iter_mut().find(|entry| predicate(&entry.value))?;
        Some(update(&mut entry.value))
    }

    /// Removes and returns the first value that matches `predicate`.
    pub fn take(&self, predicate: impl Fn(&T) -> bool) -> Option<T> {
        let mut entries = self.lock_and_prune();
        let index = entries.iter().position(|entry| predicate(&entry.value))?;
        entries.remove(index).map(|entry| entry.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_can_be_taken_only_once() {
        let list = ExpiringList::new(Duration::MAX);
        list.insert("a".into(), 1).unwrap();
        assert_eq!(list.take(|_| true), Some(1));
        assert_eq!(list.take(|_| true), None);
    }

    #[test]
    fn an_expired_entry_cannot_be_taken() {
        let list = ExpiringList::new(Duration::ZERO);
        list.insert("a".into(), 1).unwrap();
        assert_eq!(list.take(|_| true), None);
    }

    #[test]
    fn a_source_at_its_limit_does_not_block_other_sources() {
        let list = ExpiringList::new(Duration::MAX);
        for _ in 0..MAX_ENTRIES_PER_SOURCE {
            list.insert("a".into(), ()).unwrap();
        }
        assert!(matches!(list.insert("a".into(), ()), Err(HttpError::TooManySignIns)));
        list.insert("b".into(), ()).unwrap();
    }
}
