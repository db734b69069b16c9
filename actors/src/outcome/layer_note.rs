//! The notes about a session's private layer.

use std::{fmt, io};

use airlock_base::AbsPath;

const MAX_NAMED_PATHS: usize = 8;

pub enum LayerNote {
    /// The session has changed these paths, and the user might expect the host to have the changes.
    NotOnHost(Vec<AbsPath>),
    /// These paths were removed from the layer to keep it within `limit` bytes.
    Shrunk {
        limit: u64,
        removed: Vec<AbsPath>,
    },
    WasInMemory,
    NotMerged(io::Error),
}

impl fmt::Display for LayerNote {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotOnHost(paths) => write!(
                out,
                "changes to {} did not reach the host; only this workspace's sessions see them, so repeat them \
                 outside if you want them",
                list(paths)
            ),
            Self::Shrunk { limit, removed } => write!(
                out,
                "the private layer was over the limit resources.layer of {} MiB, so its copy of {} was removed; \
                 raise the limit if the work needs more",
                limit >> 20,
                list(removed)
            ),
            Self::WasInMemory => out.write_str(
                "the session's changes in the home folder are gone, because this file system cannot store a private \
                 layer; to keep caches, set AIRLOCK_DIR to a folder on a local disk",
            ),
            Self::NotMerged(error) => write!(
                out,
                "cannot save the session's private layer: {error}; the workspace's next session tries again, and \
                 `airlock clean --caches` discards it"
            ),
        }
    }
}

fn list(paths: &[AbsPath]) -> String {
    let named: Vec<String> = paths.iter().take(MAX_NAMED_PATHS).map(ToString::to_string).collect();
    named.join(", ") + if paths.len() > MAX_NAMED_PATHS { " and more" } else { "" }
}
