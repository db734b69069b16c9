//! The places where programs keep their settings, state and caches.

use airlock_base::AbsPath;
use serde::{Deserialize, Serialize};

/// The home folder's entries whose names start with a dot, and the folders that serve the same purpose elsewhere. A
/// session writes to them through its private layer, and does not see what their owner has made private.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolFolders {
    /// The home folder, with symlinks resolved.
    pub home: AbsPath,
    /// The other folders, with symlinks resolved, such as `~/go/pkg` and the target of `$XDG_CACHE_HOME`.
    pub others: Vec<AbsPath>,
    /// The folders among all these that many programs share, such as `~/.config`.
    pub shared: Vec<AbsPath>,
}

impl ToolFolders {
    /// Whether `path` is one of the folders or is inside one.
    pub fn contains(&self, path: &AbsPath) -> bool {
        let is_dot_entry = || path.relative_to(&self.home).as_os_str().as_encoded_bytes().starts_with(b".");
        (path.is_beneath(&self.home) && is_dot_entry())
            || self.others.iter().any(|other| path.is_within(other))
    }

    /// Whether `path` belongs to one program. A rule that grants such a path also grants the secrets inside it.
    pub fn belongs_to_one_program(&self, path: &AbsPath) -> bool {
        self.contains(path) && !self.shared.contains(path)
    }
}
