//! What waits in memory for a short time, such as a code that is yet to be entered.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::refusal::{Answer, too_many};

const MOST: usize = 4096;
const MOST_EACH: usize = 32;

struct Entry<T> {
    since: Instant,
    /// The address, or the person, that it is counted under.
    source: String,
    value: T,
}

pub struct Pending<T> {
    entries: Mutex<VecDeque<Entry<T>>>,
    lifetime: Duration,
}

impl<T> Pending<T> {
    pub fn new(lifetime: Duration) -> Self {
        Self { entries: Mutex::default(), lifetime }
    }

    fn live(&self) -> MutexGuard<'_, VecDeque<Entry<T>>> {
        let mut entries = self.entries.lock();
        while entries.pop_front_if(|entry| entry.since.elapsed() >= self.lifetime).is_some() {}
        entries
    }

    pub fn add(&self, source: String, value: T) -> Answer<()> {
        let mut entries = self.live();
        if entries.len() >= MOST || entries.iter().filter(|entry| entry.source == source).count() >= MOST_EACH
        {
            return Err(too_many("too many sign-ins are under way; try again in ten minutes"));
        }
        entries.push_back(Entry { since: Instant::now(), source, value });
        Ok(())
    }

    /// The first that `visit` has an answer for.
    pub fn find<R>(&self, visit: impl Fn(&mut T) -> Option<R>) -> Option<R> {
        self.live().iter_mut().find_map(|entry| visit(&mut entry.value))
    }

    pub fn take(&self, is_it: impl Fn(&T) -> bool) -> Option<T> {
        let mut entries = self.live();
        let index = entries.iter().position(|entry| is_it(&entry.value))?;
        entries.remove(index).map(|entry| entry.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_taken_once_in_its_time_and_one_source_cannot_crowd_out_another() {
        let [lasting, brief] = [Duration::MAX, Duration::ZERO].map(Pending::new);
        let added = (0..=MOST_EACH).filter(|number| lasting.add("a".into(), *number).is_ok()).count();
        assert!(
            added == MOST_EACH && lasting.add("b".into(), 99).is_ok() && brief.add("b".into(), 99).is_ok()
        );
        assert_eq!(
            [&lasting, &lasting, &brief].map(|pending| pending.take(|value| *value == 99)),
            [Some(99), None, None]
        );
    }
}
