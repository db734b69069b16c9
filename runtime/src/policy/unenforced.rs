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

    pub fn merge(&mut self, stronger: Self) {
        self.0.extend(stronger.0);
    }

    /// The entries that ask for something.
    pub fn asking(&self) -> impl Iterator<Item = (String, Sourced<Value>)> {
        self.0.clone().into_iter().filter(|(_, entry)| !entry.value.is_null())
    }
}
