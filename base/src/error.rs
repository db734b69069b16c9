//! An I/O error together with the operation that failed.

use std::fmt::Display;
use std::io::{self, ErrorKind};

use rustix::io::Errno;

/// A failed operation. It is displayed as "cannot OPERATION: CAUSE".
#[derive(Debug, thiserror::Error)]
#[error("cannot {operation}: {cause}")]
pub struct IoError {
    /// The operation, worded to follow "cannot".
    pub operation: String,
    /// The error of the operating system or of a library.
    #[source]
    pub cause: io::Error,
}

/// Adds the name of the operation to an I/O error.
pub trait Context<T> {
    /// `operation` is worded to follow "cannot", as in "read the policy".
    fn context(self, operation: impl Display) -> Result<T, IoError>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, operation: impl Display) -> Result<T, IoError> {
        self.map_err(|cause| IoError { operation: operation.to_string(), cause: cause.into() })
    }
}

/// Whether `error` means that a path leads nowhere: it does not exist, or it has a symlink that cannot be followed.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || Errno::from_io_error(error) == Some(Errno::LOOP)
}
