//! Rate limits, and limits on the number of open channels. The server and the uplink both apply them.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use governor::Quota;
use parking_lot::Mutex;

/// Builds a rate limit for a constant. A zero argument fails at compile time.
pub const fn rate_limit(per_second: u32, burst: u32) -> Quota {
    match (NonZeroU32::new(per_second), NonZeroU32::new(burst)) {
        (Some(per_second), Some(burst)) => Quota::per_second(per_second).allow_burst(burst),
        _ => panic!("a rate limit must not be zero"),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("too many channels are open; close some, and try again")]
pub struct TooManyChannels;

type CountsByUser = Arc<Mutex<HashMap<String, usize>>>;

/// Limits the number of open channels, for each user and in total.
pub struct ChannelLimiter {
    counts: CountsByUser,
    max_per_user: usize,
    max_total: usize,
}

/// Counts as one open channel until it is dropped.
pub struct ChannelPermit {
    counts: CountsByUser,
    user: String,
}

impl ChannelLimiter {
    pub fn new(max_per_user: usize, max_total: usize) -> Self {
        Self { counts: Arc::default(), max_per_user, max_total }
    }

    pub fn open_count(&self) -> usize {
        self.counts.lock().values().sum()
    }

    pub fn try_acquire(&self, user: &str) -> Result<ChannelPermit, TooManyChannels> {
        let mut counts = self.counts.lock();
        let user_count = counts.get(user).copied().unwrap_or(0);
        let total: usize = counts.values().sum();
        if user_count >= self.max_per_user || total >= self.max_total {
            return Err(TooManyChannels);
        }
        counts.insert(user.to_owned(), user_count + 1);
        Ok(ChannelPermit { counts: self.counts.clone(), user: user.to_owned() })
    }
}

impl Drop for ChannelPermit {
    fn drop(&mut self) {
        let mut counts = self.counts.lock();
        match counts.get_mut(&self.user) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                counts.remove(&self.user);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn channels_are_limited_per_user_and_in_total_until_permits_are_dropped() {
        let limiter = ChannelLimiter::new(2, 3);
        let permits = ["a", "a", "a", "b", "c"].map(|user| limiter.try_acquire(user));
        assert_eq!(permits.each_ref().map(Result::is_ok), [true, true, false, true, false]);
        drop(permits);
        assert!(limiter.counts.lock().is_empty());
        assert!(limiter.try_acquire("c").is_ok());
    }
}
