//! The request to protect guarded paths again in a running sandbox, and its outcome.

use airlock_base::AbsPath;
use serde::{Deserialize, Serialize};

/// Everything to protect in a running sandbox.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RepairRequest {
    /// The guarded paths to protect.
    pub paths: Vec<Repair>,
    /// The roots that the host has moved, outermost first. At its new path a root's files would have no protection,
    /// so the new path is hidden.
    pub moved_roots: Vec<MovedRoot>,
}

/// A root of the guard that the host has moved.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MovedRoot {
    /// The position of the root in the guard's list of roots.
    pub root_index: usize,
    /// The root's current path on the host.
    pub new_path: AbsPath,
}

/// One path to protect in a running sandbox.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Repair {
    /// The position, in the guard's list of roots, of the root that contains the path.
    pub root_index: usize,
    /// The path, written as if that root were `/`.
    pub path_in_root: AbsPath,
    /// What the sandbox reads there instead. Without a copy, the file cannot be opened.
    pub copy: Option<serde_bytes::ByteBuf>,
}

/// The result of one [`Repair`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RepairOutcome {
    /// The path was unprotected, and the repair has protected it.
    NewlyProtected,
    /// The path was already protected.
    AlreadyProtected,
    /// The path does not exist in the sandbox, or is a symlink.
    Absent,
}
