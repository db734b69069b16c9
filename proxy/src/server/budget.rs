//! Divides the process's file descriptors among sessions, so that no session's connections can use them all.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// A slot covers one end of a connection: its socket, and the two ends of a pipe while bytes are in flight.
const FDS_PER_SLOT: u64 = 3;

/// The file descriptors that all proxies of a process share.
pub struct FdBudget {
    free_slots: Mutex<usize>,
    slot_freed: Notify,
}

/// One session's use of the [`FdBudget`], for its agent and its tools together.
///
/// A session gets a slot only while it holds fewer slots than are free. So it takes at most half of what other sessions
/// have left, and slots remain for the next session.
pub struct FdShare {
    budget: Arc<FdBudget>,
    held_slots: AtomicUsize,
}

/// The descriptors for one end of a connection. Dropping the slot returns them to the budget.
pub struct FdSlot(Arc<FdShare>);

impl FdBudget {
    /// Creates the budget of a process that may open `fd_limit` descriptors. A quarter is reserved for other uses.
    pub fn new(fd_limit: u64) -> Arc<Self> {
        let slots = usize::try_from(fd_limit / 4 * 3 / FDS_PER_SLOT).unwrap_or(usize::MAX);
        Arc::new(Self { free_slots: Mutex::new(slots), slot_freed: Notify::new() })
    }

    /// Creates the share of a new session.
    pub fn share(self: &Arc<Self>) -> Arc<FdShare> {
        Arc::new(FdShare { budget: self.clone(), held_slots: AtomicUsize::new(0) })
    }
}

impl FdShare {
    pub(crate) fn try_acquire(self: &Arc<Self>) -> Option<FdSlot> {
        let mut free_slots = self.budget.free_slots.lock();
        if self.held_slots.load(Relaxed) >= *free_slots {
            return None;
        }
        *free_slots -= 1;
        self.held_slots.fetch_add(1, Relaxed);
        Some(FdSlot(self.clone()))
    }

    /// Waits until this session may have another slot.
    pub(crate) async fn acquire(self: &Arc<Self>) -> FdSlot {
        loop {
            let slot_freed = self.budget.slot_freed.notified();
            match self.try_acquire() {
                Some(slot) => return slot,
                None => slot_freed.await,
            }
        }
    }
}

impl Drop for FdSlot {
    fn drop(&mut self) {
        let FdShare { budget, held_slots } = &*self.0;
        held_slots.fetch_sub(1, Relaxed);
        *budget.free_slots.lock() += 1;
        budget.slot_freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_takes_at_most_half_of_the_free_slots() {
        let budget = FdBudget::new(256);
        let take_all = |share: Arc<FdShare>| Vec::from_iter(std::iter::from_fn(|| share.try_acquire()));
        let held = [(); 3].map(|()| take_all(budget.share()));
        assert_eq!(held.each_ref().map(Vec::len), [32, 16, 8]);
        drop(held);
        assert_eq!(take_all(budget.share()).len(), 32);
    }
}
