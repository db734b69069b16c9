//! The process's descriptors, shared out so that no session's connections can take them all.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// One end of a connection: its socket, and a pipe while bytes are in flight.
const DESCRIPTORS_A_SLOT: u64 = 3;

/// What all proxies of a process draw on.
pub struct Budget {
    free: Mutex<usize>,
    freed: Notify,
}

/// One session's part, for its agent and its tools together. It may hold no more than it leaves free, so whatever
/// several take, as much as the greediest has remains for the next.
pub struct Share {
    budget: Arc<Budget>,
    held: AtomicUsize,
}

pub struct Slot(Arc<Share>);

impl Budget {
    /// For a process that may open so many. A quarter is kept for all else that it does.
    pub fn new(descriptors: u64) -> Arc<Self> {
        let slots = usize::try_from(descriptors / 4 * 3 / DESCRIPTORS_A_SLOT).unwrap_or(usize::MAX);
        Arc::new(Self { free: Mutex::new(slots), freed: Notify::new() })
    }

    /// For a new session.
    pub fn share(self: &Arc<Self>) -> Arc<Share> {
        Arc::new(Share { budget: self.clone(), held: AtomicUsize::new(0) })
    }
}

impl Share {
    pub(crate) fn try_take(self: &Arc<Self>) -> Option<Slot> {
        let mut free = self.budget.free.lock();
        (self.held.load(Relaxed) < *free).then(|| {
            *free -= 1;
            self.held.fetch_add(1, Relaxed);
            Slot(self.clone())
        })
    }

    pub(crate) async fn take(self: &Arc<Self>) -> Slot {
        loop {
            let freed = self.budget.freed.notified();
            match self.try_take() {
                Some(slot) => return slot,
                None => freed.await,
            }
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let Share { budget, held } = &*self.0;
        held.fetch_sub(1, Relaxed);
        *budget.free.lock() += 1;
        budget.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_greedy_session_leaves_half_for_the_next() {
        let budget = Budget::new(256);
        let take_all = |share: Arc<Share>| Vec::from_iter(std::iter::from_fn(|| share.try_take()));
        let held = [(); 3].map(|()| take_all(budget.share()));
        assert_eq!(held.each_ref().map(Vec::len), [32, 16, 8]);
        drop(held);
        assert_eq!(take_all(budget.share()).len(), 32);
    }
}
