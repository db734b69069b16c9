//! Why an actor stops. An actor keeps the first reason that it is given.

use std::fmt::Display;

use airlock_sandbox::launch::{SetupError, SetupErrorKind};

use super::{Role, status};

/// Why an actor and its descendants stop.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    /// The actor's work is done.
    Finished,
    /// The command ended with this status.
    Exited(u8),
    /// The command ran out of time.
    TimedOut,
    /// The launcher, or the `exec` client, disconnected.
    Disconnected,
    /// An operator revoked the session.
    Revoked,
    /// An operator or an MCP client ended the session.
    Killed,
    /// The daemon is stopping.
    DaemonStopped,
    /// The daemon is stopping, because its state directory was removed or moved.
    StateDirLost,
    /// The command was never started.
    NotStarted {
        /// The exit status to report.
        status: u8,
        /// The cause, and what the user can do about it.
        message: String,
    },
    /// The command was not started, because no backend enforces its policy.
    Unenforced {
        /// What is missing, and what to do.
        lines: Vec<String>,
        /// The keys of the gaps that the user could accept.
        gap_keys: Vec<String>,
    },
    /// The command was not started, because a path changed during the launch. The text describes the change.
    Outdated(String),
    /// An actor panicked, or lost its resource.
    Failed {
        /// The role of the actor that failed.
        role: Role,
        /// The error or the panic message.
        cause: String,
    },
}

impl Reason {
    /// The command is not started because of `error`.
    pub(crate) fn refused(error: impl Display) -> Self {
        Self::NotStarted { status: status::REFUSED, message: error.to_string() }
    }
}

impl From<SetupError> for Reason {
    fn from(error: SetupError) -> Self {
        let status = match error.kind {
            SetupErrorKind::Outdated => return Self::Outdated(error.to_string()),
            SetupErrorKind::Sandbox | SetupErrorKind::Busy => status::REFUSED,
            SetupErrorKind::NotExecutable => status::NOT_EXECUTABLE,
            SetupErrorKind::NotFound => status::NOT_FOUND,
        };
        Self::NotStarted { status, message: error.to_string() }
    }
}

impl From<airlock_base::IoError> for Reason {
    fn from(error: airlock_base::IoError) -> Self {
        SetupError::from(error).into()
    }
}
