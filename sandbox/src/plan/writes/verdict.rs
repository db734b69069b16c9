//! The result of judging a change.

use serde::{Deserialize, Serialize};

use crate::hold_reason::HoldReason;
use crate::plan::rule::PathRule;

/// The type of the entry that a change creates, modifies or removes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EntryKind {
    /// A regular file, a named pipe or a socket.
    File,
    /// A folder. It is never held, because it is inert until it contains a file.
    Folder,
    /// A symlink. It is also restricted above a restricted path, which it could make lead anywhere.
    Symlink,
}

/// What happens to a change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// The change is made on the host.
    Allowed,
    /// The session gets its own version of the file.
    Held(Hold),
    /// This rule forbids the change.
    Refused(PathRule),
}

/// How one file is held. This is part of the stored format of held changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    /// Why the file is held, which also decides whether a change can reach the host unasked.
    pub reason: HoldReason,
    /// How many levels above the file its *base folder* is: the folder in which the held name starts. For
    /// `web/.vscode/tasks.json` that is `web`, two levels up.
    pub depth: usize,
}
