//! Settings that are remembered for an agent's later sessions in one workspace, and never reach the host's file. "I
//! trust this folder" is an example: outside a sandbox, that setting would make the agent run the folder's hooks.

use std::io;

use airlock_base::AbsPath;
use airlock_policy::settings_file::{Change, value_at};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::session::agent_state::files;

const VERSION: u32 = 1;

/// The remembered changes to one settings file. This is a stored format.
#[derive(Serialize, Deserialize)]
pub struct RememberedSettings {
    v: u32,
    entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    change: Change,
    /// The host's value when the change was made. If the host's value changes, it takes precedence.
    #[serde(rename = "host_had")]
    host_value: Option<Value>,
}

impl RememberedSettings {
    pub fn load(path: &AbsPath) -> io::Result<Self> {
        let Some(file) = files::read(&files::resolved(path)?)? else {
            return Ok(Self { v: VERSION, entries: Vec::new() });
        };
        let settings =
            serde_json::from_slice(&file.bytes).ok().filter(|settings: &Self| settings.v == VERSION);
        settings
            .ok_or_else(|| io::Error::other(format!("{path} is damaged or from a newer Airlock; remove it")))
    }

    /// The changes that still apply to the host's settings.
    pub fn applicable_changes(self, host: &Value) -> Vec<Change> {
        let current = self
            .entries
            .into_iter()
            .filter(|entry| value_at(host, &entry.change.keys) == entry.host_value.as_ref());
        current.map(|entry| entry.change).collect()
    }

    /// The value that is remembered for `keys`.
    pub fn value(&self, keys: &[String]) -> Option<&Value> {
        self.entries.iter().find(|entry| entry.change.keys == keys)?.change.value.as_ref()
    }

    pub fn add(mut self, changes: Vec<Change>, host: &Value, path: &AbsPath) -> io::Result<()> {
        let replaced: std::collections::HashSet<_> = changes.iter().map(|change| &change.keys).collect();
        self.entries.retain(|entry| !replaced.contains(&entry.change.keys));
        let entries = changes
            .into_iter()
            .map(|change| Entry { host_value: value_at(host, &change.keys).cloned(), change });
        self.entries.extend(entries.filter(|entry| entry.change.value != entry.host_value));
        if let Some(folder) = path.parent() {
            airlock_base::folder::create_private(&folder)?;
        }
        files::write_private(path, &serde_json::to_vec(&self)?)
    }
}
