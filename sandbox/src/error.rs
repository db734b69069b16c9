//! The error of a failed launch step.

use std::fmt;

use airlock_base::IoError;
use serde::{Deserialize, Serialize};

/// The category of a [`SetupError`]. The category decides the exit status, and whether the launch is retried.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SetupErrorKind {
    /// The sandbox could not be built.
    Sandbox,
    /// The machine is temporarily short of a resource. The backend itself may well work.
    Busy,
    /// A path changed after the plan was made and before the path was mounted. A new plan is likely to work.
    Outdated,
    /// The command exists, but cannot be executed.
    NotExecutable,
    /// There is no such command.
    NotFound,
}

/// A step of a launch that failed. The error is usually sent to another process, so its cause is text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub struct SetupError {
    /// The category, for code to match on.
    pub kind: SetupErrorKind,
    /// The operation, worded to follow "cannot".
    pub operation: String,
    /// Why the operation failed, usually the operating system's error message.
    pub cause: String,
    /// What the user can do about the failure, if that is known.
    pub advice: Option<String>,
}

impl SetupError {
    /// An error of the kind [`SetupErrorKind::Sandbox`]: `operation` failed because of `cause`.
    pub fn new(operation: impl Into<String>, cause: impl fmt::Display) -> Self {
        Self {
            kind: SetupErrorKind::Sandbox,
            operation: operation.into(),
            cause: cause.to_string(),
            advice: None,
        }
    }

    /// Adds advice for the user.
    pub fn advise(self, advice: &str) -> Self {
        Self { advice: Some(advice.to_owned()), ..self }
    }

    /// Replaces the category.
    pub fn with_kind(self, kind: SetupErrorKind) -> Self {
        Self { kind, ..self }
    }
}

impl fmt::Display for SetupError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "cannot {}: {}", self.operation, self.cause)?;
        if let Some(advice) = &self.advice {
            write!(out, "; {advice}")?;
        }
        Ok(())
    }
}

impl From<IoError> for SetupError {
    fn from(IoError { operation, cause }: IoError) -> Self {
        let kind = match cause.raw_os_error() {
            Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP) => SetupErrorKind::Outdated,
            Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE) => SetupErrorKind::Busy,
            _ => SetupErrorKind::Sandbox,
        };
        Self::new(operation, cause).with_kind(kind)
    }
}

/// Converts the error of a step that fails when the host restricts namespaces, and adds the advice for such hosts.
#[cfg(target_os = "linux")]
pub(crate) fn with_namespace_advice(error: impl Into<SetupError>) -> SetupError {
    error.into().advise(
        "this host restricts namespaces: on Ubuntu run `sudo airlock doctor --fix`; \
         elsewhere check the sysctls user.max_*_namespaces and kernel.unprivileged_userns_clone, \
         or the container's security profile",
    )
}
