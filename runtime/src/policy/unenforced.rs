//! Keys of the language that this version checks and explains, but cannot enforce. `run` refuses them.

use std::collections::BTreeMap;

use airlock_sandbox::Source;
use serde_json::Value;

use super::Sourced;

/// By key. A null asks for no more than Airlock does anyway; it is kept, as it overrides a weaker layer.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Unenforced(pub BTreeMap<String, Sourced<Value>>);

impl Unenforced {
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Value>, source: Source) {
        self.0.insert(key.into(), Sourced { value: value.into(), source });
    }

    /// Notes a choice among words, unless it is one of `enforced`.
    pub fn choose(&mut self, key: &str, word: &str, enforced: &[&str], source: Source) {
        self.set(key, Some(word).filter(|word| !enforced.contains(word)), source);
    }

    /// Notes a list, unless it is empty.
    pub fn list<T: Into<Value>>(&mut self, key: &str, items: Vec<T>, source: Source) {
        if !items.is_empty() {
            self.set(key, items, source);
        }
    }

    pub fn merge(&mut self, stronger: Self) {
        for (key, mut new) in stronger.0 {
            if let (Some(Value::Array(old)), Value::Array(items)) =
                (self.0.get(&key).map(|old| &old.value), &mut new.value)
            {
                items.splice(..0, old.iter().cloned());
            }
            self.0.insert(key, new);
        }
    }

    /// The entries that ask for something, with `prefix` before each key.
    pub fn under(&self, prefix: String) -> impl Iterator<Item = (String, Sourced<Value>)> {
        let asking = self.0.iter().filter(|(_, entry)| !entry.value.is_null());
        asking.map(move |(key, entry)| (format!("{prefix}{key}"), entry.clone()))
    }
}
