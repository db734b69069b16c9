//! What the daemon is told about an agent's state. The launcher works it out from the agent's profile.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};

use airlock_sandbox::AbsPath;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::{Change, KeyPath};

/// Patterns for the names in one folder, in any case. `*` stands for any text.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Names(pub Vec<String>);

impl Names {
    /// Whether any pattern covers `name`.
    pub fn cover(&self, name: &OsStr) -> bool {
        let name = name.to_string_lossy();
        self.0.iter().any(|pattern| WildMatch::new_case_insensitive(pattern).matches(&name))
    }
}

/// One agent's state folder.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StateSpec {
    /// The host's folder, without symlinks.
    pub folder: AbsPath,
    /// The entries that are mounted from the host, and so need no carrying back.
    pub mounted: BTreeSet<OsString>,
    /// The files that the stand-in starts with a copy of, by their paths in it.
    pub copied: BTreeSet<OsString>,
    /// The files that hold the login. They are kept in step while the session runs.
    pub login: Vec<OsString>,
    /// The settings files.
    pub settings: Vec<SettingsSpec>,
    /// What a later run would execute or obey. It is never carried back, and the user is told.
    pub protected: Names,
    /// Exceptions to that.
    pub shared: Names,
    /// What belongs to one run alone. It is never carried back.
    pub private: Names,
}

impl StateSpec {
    /// Whether an entry of this name is kept from the host.
    pub fn protects(&self, name: &OsStr) -> bool {
        self.protected.cover(name) && !self.shared.cover(name)
    }
}

/// One settings file. Its keys are named by patterns such as `projects.*.lastCost`, each of which also
/// covers the keys beneath it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SettingsSpec {
    /// Its name in the stand-in.
    pub name: String,
    /// The host's file.
    pub host: AbsPath,
    /// What the session starts with in place of the host's file.
    pub given: Option<String>,
    /// What the session has, whatever the file says.
    pub forced: Vec<Change>,
    /// What it has unless the file holds the key that comes first.
    pub defaults: Vec<(KeyPath, Change)>,
    /// Keys whose changes reach the host.
    pub harmless: Vec<String>,
    /// Keys whose changes are kept in `memory`, for later sessions in this workspace only.
    pub remembered: Vec<String>,
    /// Exceptions to those two lists.
    pub dropped: Vec<String>,
    /// A file in the state directory.
    pub memory: AbsPath,
}
