//! Counts a session's refusals instead of writing each one, once they arrive faster than anyone could read them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::event::Fields;

/// A window begins with a refusal and lasts this long. At its end the counts are written and reset.
pub const WINDOW: Duration = Duration::from_secs(60);
/// The most identical refusals that are written within one window.
const MAX_IDENTICAL: u64 = 10;
/// The most refusals that are written within one window.
const MAX_WRITTEN: u64 = 200;
/// The `reason` of the record that counts all the new refusals beyond [`MAX_WRITTEN`].
const OVERFLOW_REASON: &str = "various";

/// Whether a record counts refusals that were too many to tell apart. Such a record names no host or tool.
pub fn is_overflow_summary(record: &Fields) -> bool {
    record.get("reason").is_some_and(|reason| reason == OVERFLOW_REASON)
}

/// One session's refusals within one window.
pub struct RefusalCounter {
    pub window_end: Instant,
    written: u64,
    /// Keyed by the refusal's fields as JSON.
    counts: BTreeMap<String, Count>,
}

struct Count {
    fields: Fields,
    written: u64,
    suppressed: u64,
}

impl RefusalCounter {
    pub fn new() -> Self {
        Self { window_end: Instant::now() + WINDOW, written: 0, counts: BTreeMap::new() }
    }

    /// Counts a refusal, and returns whether it should also be written.
    pub fn count(&mut self, refusal: &Fields) -> bool {
        let is_full = self.written >= MAX_WRITTEN;
        let mut fields = refusal.clone();
        // The agent chooses hosts and tool names, so beyond the limit all new refusals share one count.
        if is_full && !self.counts.contains_key(&key(&fields)) {
            for (_, value) in fields.iter_mut().filter(|(name, _)| *name != "event") {
                *value = Value::Null;
            }
            fields.insert("reason".to_owned(), OVERFLOW_REASON.into());
        }
        let count = self.counts.entry(key(&fields)).or_insert(Count { fields, written: 0, suppressed: 0 });
        if is_full || count.written >= MAX_IDENTICAL {
            count.suppressed += 1;
            return false;
        }
        count.written += 1;
        self.written += 1;
        true
    }

    /// A record for each refusal that was suppressed, with a `count` field.
    pub fn into_summaries(self) -> impl Iterator<Item = Fields> {
        self.counts.into_values().filter(|count| count.suppressed > 0).map(|mut count| {
            count.fields.insert("count".to_owned(), count.suppressed.into());
            count.fields
        })
    }
}

fn key(fields: &Fields) -> String {
    Value::from(fields.clone()).to_string()
}
