//! What the daemon is told about an agent's state. The launcher works it out from the agent's profile.
//!
//! A stand-in's record holds a [`StateSpec`], so these types are part of that stored format.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use airlock_base::AbsPath;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::settings_file::{Change, KeyPath};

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

/// One of an agent's state folders.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StateSpec {
    /// The host's folder, without symlinks.
    pub folder: AbsPath,
    /// The session's workspace.
    pub workspace: AbsPath,
    /// The entries that are mounted in the stand-in, and so need no saving.
    pub mounted: BTreeSet<OsString>,
    /// Those of them that are folders of the workspace's private layer.
    pub per_workspace: BTreeSet<OsString>,
    /// The host's files that the stand-in starts with a copy of, by their paths in it.
    pub copied: BTreeSet<OsString>,
    /// The files that hold the login.
    pub login: Vec<LoginSpec>,
    /// The settings files.
    pub settings: Vec<SettingsSpec>,
    /// The folders that the agent makes as locks.
    pub locks: Names,
    /// The allow-list of the other entries that reach the host.
    pub shared: Names,
    /// The entries that a rule of the policy decides about, in whole or in part.
    pub restricted: Names,
    /// What a later run is known to execute or obey.
    pub protected: Names,
    /// What looks as if a later run could execute or obey it. The user is told that the host does not get it.
    pub likely_run: Names,
    /// What belongs to one run alone.
    pub private: Names,
}

/// Where a session's changes to an entry go, unless it is a login or a settings file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    /// To the host's folder.
    Host,
    /// To the workspace's private layer, for its later sessions.
    Layer,
    /// Nowhere, and the user is told.
    Refused,
    /// Nowhere.
    Discarded,
}

impl StateSpec {
    /// The destination of the entry with this name at the top of the folder.
    pub fn destination(&self, name: &OsStr) -> Destination {
        if self.private.cover(name) || self.locks.cover(name) {
            Destination::Discarded
        } else if self.shared.cover(name) && !self.restricted.cover(name) {
            Destination::Host
        } else if self.protected.cover(name) || self.restricted.cover(name) {
            Destination::Refused
        } else {
            Destination::Layer
        }
    }

    /// The names of the login files, and then of the settings files.
    pub fn login_and_settings(&self) -> impl Iterator<Item = &String> {
        self.login.iter().map(|file| &file.name).chain(self.settings.iter().map(|file| &file.name))
    }

    /// Whether `name` is one of those.
    pub fn is_login_or_settings(&self, name: &OsStr) -> bool {
        self.login_and_settings().any(|known| **known == *name)
    }
}

/// Whether the file at `path` is one that agents append lines to.
pub fn is_log(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "jsonl" || ending == "log")
}

/// One file that holds logins.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct LoginSpec {
    /// Its name in the folder.
    pub name: String,
    /// If the file is a list of entries: the field that tells them apart.
    pub named_by: Option<String>,
    /// The fields that a session may change, as `ENTRY.FIELD` or `FIELD` patterns. `None` allows any change.
    pub harmless: Option<Vec<String>>,
    /// Fields that a changed entry must have, each with the values that it may have.
    pub required: Vec<(String, Vec<String>)>,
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
    /// Further such keys, which the agent rewrites at every run. An overwritten value is not kept.
    pub bookkeeping: Vec<String>,
    /// Keys whose changes are kept in `memory`, for later sessions in this workspace only.
    pub remembered: Vec<String>,
    /// Exceptions to those lists.
    pub dropped: Vec<String>,
    /// A file in the state directory.
    pub memory: AbsPath,
}

/// Begins what a session has in place of an API key.
pub const STAND_IN_PREFIX: &str = "airlock-stand-in-for-";

/// The largest file that is copied, logs aside.
pub const LARGEST_COPY: u64 = 64 << 20;
