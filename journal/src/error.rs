//! Why a journal cannot be read or used.

use airlock_base::{AbsPath, IoError};

use crate::store::Unavailable;

/// Why a journal cannot be read or used.
#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    /// A system call failed.
    #[error(transparent)]
    Io(#[from] IoError),
    /// The session has kept no journal.
    #[error("undo is not available for session {session}: {cause}")]
    Unavailable {
        /// The session's id.
        session: String,
        /// Why there is no journal.
        cause: Unavailable,
    },
    /// The journal has been removed.
    #[error(
        "the journal of session {0} has expired or was removed by `airlock clean`; `undo:` in the policy sets how \
         long journals are kept"
    )]
    Removed(String),
    /// A later release has written the journal.
    #[error("{0} was written by a newer Airlock; upgrade Airlock to open it")]
    NewerVersion(AbsPath),
    /// The journal's description cannot be parsed.
    #[error("{0} is damaged ({1}); `airlock clean --all` removes every journal")]
    Damaged(AbsPath, serde_json::Error),
    /// The user has named a checkpoint that does not exist.
    #[error("the session has no checkpoint {0:?}; `airlock checkpoint --list` shows its checkpoints")]
    NoSuchCheckpoint(String),
    /// The text cannot be a checkpoint's name.
    #[error(
        "{0:?} cannot name a checkpoint; use up to 100 printable characters, and not a number, `start` or `last`"
    )]
    BadCheckpointName(String),
    /// Every undo has been reversed already.
    #[error("session {0} has no undo to reverse; `airlock diff` shows its changes")]
    NothingToRedo(String),
    /// The journal has more paths than its reader may keep in memory.
    #[error("the session has changed more than {0} paths; run this command in a terminal on its machine")]
    TooManyPaths(usize),
    /// Another process is restoring from this journal.
    #[error("another undo or redo of session {0} is running; try again when it has finished")]
    Busy(String),
}
