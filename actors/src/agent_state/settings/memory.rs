//! Settings that are kept for an agent's later sessions in one workspace, and never reach the host's file.
//! "I trust this folder" is one: outside a sandbox it would have the agent run the folder's hooks.

use std::io;

use airlock_base::AbsPath;
use airlock_policy::settings_file::Change;
use airlock_policy::settings_file::changes::value_at;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agent_state::files;

const VERSION: u32 = 1;

/// A stored format.
#[derive(Serialize, Deserialize)]
pub struct Memory {
    v: u32,
    entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    change: Change,
    /// What the host had then. Once that changes, the host's is the newer value.
    host_had: Option<Value>,
}

impl Memory {
    pub fn load(path: &AbsPath) -> io::Result<Self> {
        let Some(file) = files::read(&files::resolved(path)?)? else {
            return Ok(Self { v: VERSION, entries: Vec::new() });
        };
        let memory = serde_json::from_slice(&file.bytes).ok().filter(|memory: &Self| memory.v == VERSION);
        memory
            .ok_or_else(|| io::Error::other(format!("{path} is damaged or from a newer Airlock; remove it")))
    }

    /// The changes that still apply to the host's settings.
    pub fn recall(self, host: &Value) -> Vec<Change> {
        let current = self
            .entries
            .into_iter()
            .filter(|entry| value_at(host, &entry.change.keys) == entry.host_had.as_ref());
        current.map(|entry| entry.change).collect()
    }

    pub fn add(mut self, changes: Vec<Change>, host: &Value, path: &AbsPath) -> io::Result<()> {
        let replaced: std::collections::HashSet<_> = changes.iter().map(|change| &change.keys).collect();
        self.entries.retain(|entry| !replaced.contains(&entry.change.keys));
        let entries = changes
            .into_iter()
            .map(|change| Entry { host_had: value_at(host, &change.keys).cloned(), change });
        self.entries.extend(entries.filter(|entry| entry.change.value != entry.host_had));
        path.parent().iter().try_for_each(|folder| airlock_base::folder::create_private(folder))?;
        files::write_own(path, &serde_json::to_vec(&self)?)
    }
}
