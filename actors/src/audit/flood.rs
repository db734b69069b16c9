//! Counts a session's refusals instead of writing each, once they come faster than anyone would read.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::Fields;

/// The counts are written, and counting starts afresh, this long after the first refusal.
pub const WINDOW: Duration = Duration::from_secs(60);
/// Within that time, this many of one refusal are written out.
const MOST_ALIKE: u64 = 10;
/// And this many in all.
const MOST_WRITTEN: u64 = 200;

/// One session's refusals within one window.
#[derive(Default)]
pub struct Flood {
    written: u64,
    /// For each refusal: how often it came, and how many of those are only counted.
    seen: BTreeMap<String, (Fields, u64, u64)>,
}

impl Flood {
    /// Says whether this refusal is to be written out. If not, it has been counted.
    pub fn admits(&mut self, refusal: &Fields) -> bool {
        let key = |fields: &Fields| Value::from(fields.clone()).to_string();
        let is_full = self.written >= MOST_WRITTEN;
        let mut fields = refusal.clone();
        // The agent chooses hosts and names, so past the limit new ones are counted together.
        if is_full && !self.seen.contains_key(&key(&fields)) {
            fields
                .iter_mut()
                .filter(|(name, _)| *name != "event")
                .for_each(|(_, value)| *value = Value::Null);
            fields.insert("reason".to_owned(), "various".into());
        }
        let (_, times, counted) = self.seen.entry(key(&fields)).or_insert((fields, 0, 0));
        *times += 1;
        let is_written = !is_full && *times <= MOST_ALIKE;
        *(if is_written { &mut self.written } else { counted }) += 1;
        is_written
    }

    /// A record for each refusal that was counted, with its `count`.
    pub fn counts(self) -> impl Iterator<Item = Fields> {
        self.seen.into_values().filter(|(.., counted)| *counted > 0).map(|(mut fields, _, counted)| {
            fields.insert("count".to_owned(), counted.into());
            fields
        })
    }
}
