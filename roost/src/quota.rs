//! Bounds on how fast, and on how many at once.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use governor::Quota;
use parking_lot::Mutex;

pub const fn rate(each_second: u32, burst: u32) -> Quota {
    let [each_second, burst] =
        [NonZeroU32::MIN.saturating_add(each_second - 1), NonZeroU32::MIN.saturating_add(burst - 1)];
    Quota::per_second(each_second).allow_burst(burst)
}

/// Channels, counted by user.
pub struct Seats {
    taken: Arc<Mutex<HashMap<String, usize>>>,
    most_each: usize,
    most: usize,
}

pub struct Seat(Arc<Mutex<HashMap<String, usize>>>, String);

impl Seats {
    pub fn new(most_each: usize, most: usize) -> Self {
        Self { taken: Arc::default(), most_each, most }
    }

    pub fn count(&self) -> usize {
        self.taken.lock().values().sum()
    }

    pub fn take(&self, user: &str) -> Result<Seat, String> {
        let mut taken = self.taken.lock();
        if taken.get(user) >= Some(&self.most_each) || taken.values().sum::<usize>() >= self.most {
            return Err("too many channels are open; close some, and try again".to_owned());
        }
        *taken.entry(user.to_owned()).or_default() += 1;
        Ok(Seat(self.taken.clone(), user.to_owned()))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.0.lock();
        match taken.get_mut(&self.1) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(taken.remove(&self.1)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seats_are_bounded_for_each_and_for_all_and_come_free() {
        let seats = Seats::new(2, 3);
        let held = ["a", "a", "a", "b", "c"].map(|user| seats.take(user));
        assert_eq!(held.each_ref().map(Result::is_ok), [true, true, false, true, false]);
        drop(held);
        assert!(seats.taken.lock().is_empty() && seats.take("c").is_ok());
    }
}
