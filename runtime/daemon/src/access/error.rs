//! The error of the commands that write a file of the access policy.

use airlock_base::{IoError, StateDirError};
use airlock_policy::language::PolicyError;

/// Why a file of the access policy was not written.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// The file cannot be locked or written.
    #[error(transparent)]
    Io(#[from] IoError),
    /// The state directory cannot be used.
    #[error(transparent)]
    StateDir(#[from] StateDirError),
    /// The file, or the change to it, is invalid.
    #[error(transparent)]
    Policy(#[from] PolicyError),
}
