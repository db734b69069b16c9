//! Where an agent records the user's answers to two questions: whether to trust a folder, and whether to use an API
//! key.
//!
//! A stand-in's manifest stores these values by field name, so the serialized names in this file must not change.

use airlock_base::AbsPath;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::settings_file::KeyPath;

/// The setting that says whether a folder is trusted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TrustSetting {
    /// The table whose keys are the paths of folders.
    pub table: KeyPath,
    /// The setting's position in a folder's entry. It is empty if the entry itself is the value.
    pub field: KeyPath,
    /// The values that trust the folder. The first trusts no folder above it.
    pub trusted: Vec<Value>,
    /// The values with which the user refuses to trust the folder.
    pub untrusted: Vec<Value>,
}

/// What is needed to share trust between the worktrees of the session's repository.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TrustSpec {
    /// The agent's setting.
    pub setting: TrustSetting,
    /// The folder in which the session starts.
    pub cwd: AbsPath,
    /// The top of the worktree around `cwd`.
    pub worktree: AbsPath,
    /// The git directory that the repository's worktrees share.
    pub common_dir: AbsPath,
    /// The file in the state directory that holds what was trusted in the repository's sessions.
    pub answers_file: AbsPath,
}

/// The lists in which an agent records the API keys that it may and may not use.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeyAnswerLists {
    /// The variable whose key the agent asks about.
    pub variable: String,
    /// The list of the keys that the agent may use.
    pub approved: KeyPath,
    /// The list of the keys that the agent may not use.
    pub rejected: KeyPath,
    /// How many characters from the end of a key make its entry in a list.
    pub last_characters: usize,
}

impl KeyAnswerLists {
    /// The entry that stands for `key` in the lists.
    pub(crate) fn entry_for(&self, key: &str) -> String {
        let key = key.trim();
        key.chars().skip(key.chars().count().saturating_sub(self.last_characters)).collect()
    }
}

/// How the session's lists are derived from the host's, whose entries are parts of real keys.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeyAnswersSpec {
    /// The agent's lists.
    pub lists: KeyAnswerLists,
    /// Set if the agent gets a placeholder, and would ask about it.
    pub question: Option<KeyQuestion>,
}

/// The API key for which the agent gets a placeholder.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeyQuestion {
    /// The placeholder's entry in the lists.
    pub placeholder_entry: String,
    /// The [digest](Self::digest) of the real key's entry.
    pub key_digest: String,
    /// Whether the agent has a login file or another credential variable, which the key would take the place of.
    pub has_other_credential: bool,
    /// The file in the state directory that holds the answers from the sessions of this repository or workspace.
    pub answers_file: AbsPath,
}

impl KeyQuestion {
    /// Identifies an entry of the lists, without revealing a part of the key.
    pub fn digest(entry: &str) -> String {
        hex::encode(Sha256::digest(entry))
    }
}
