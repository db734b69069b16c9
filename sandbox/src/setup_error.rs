//! A step of a launch that failed, and whose fault that is.

use std::fmt;

use airlock_base::IoError;
use serde::{Deserialize, Serialize};

/// Whose fault a failed launch is, which decides the exit status.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SetupErrorKind {
    /// The sandbox could not be built.
    Sandbox,
    /// The machine is short of something for now, which says nothing about the backend.
    Busy,
    /// A path changed between the plan and its mount. A new plan is likely to work.
    Outdated,
    /// The command exists, but cannot be executed.
    NotExecutable,
    /// There is no such command.
    NotFound,
}

/// A step of the launch that failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub struct SetupError {
    /// Whose fault it is.
    pub kind: SetupErrorKind,
    /// The operation, worded to follow "cannot".
    pub operation: String,
    /// What the kernel said.
    pub cause: String,
    /// What to do about it, where that is known.
    pub advice: Option<String>,
}

impl SetupError {
    /// `operation` failed because of `cause`.
    pub fn new(operation: impl Into<String>, cause: impl fmt::Display) -> Self {
        Self {
            kind: SetupErrorKind::Sandbox,
            operation: operation.into(),
            cause: cause.to_string(),
            advice: None,
        }
    }

    /// Adds the next step for the user.
    pub fn advise(self, advice: &str) -> Self {
        Self { advice: Some(advice.to_owned()), ..self }
    }
}

impl fmt::Display for SetupError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "cannot {}: {}", self.operation, self.cause)?;
        self.advice.iter().try_for_each(|advice| write!(out, "; {advice}"))
    }
}

impl From<IoError> for SetupError {
    fn from(IoError { operation, cause }: IoError) -> Self {
        let kind = match cause.raw_os_error() {
            Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP) => SetupErrorKind::Outdated,
            Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => SetupErrorKind::Busy,
            _ => SetupErrorKind::Sandbox,
        };
        Self { kind, ..Self::new(operation, cause) }
    }
}
