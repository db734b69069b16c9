//! Why an actor stops. The first reason given is the one that counts.

use airlock_sandbox::launch::{SetupError, SetupErrorKind};

use super::Role;
use crate::status;

/// Why an actor, and all beneath it, stops.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reason {
    /// Its work is done.
    Finished,
    /// The command ended with this status.
    Exited(u8),
    /// The command ran out of time.
    TimedOut,
    /// The launcher, or the `exec` client, went away.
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
        /// The exit status that says so.
        status: u8,
        /// The cause and the next step.
        message: String,
    },
    /// The command was not started, because no backend enforces its policy.
    Unenforced {
        /// What is missing, and what to do.
        lines: Vec<String>,
        /// The gaps that the user could accept.
        keys: Vec<String>,
    },
    /// The command was not started, because a path changed under the launch in this way.
    Outdated(String),
    /// An actor panicked, or lost its resource.
    Failed {
        /// Which.
        role: Role,
        /// How.
        cause: String,
    },
}

impl Reason {
    /// Airlock refuses to start a command.
    pub(crate) fn refused(message: impl ToString) -> Self {
        Self::NotStarted { status: status::REFUSED, message: message.to_string() }
    }

    /// A short, stable word for logs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Exited(_) => "exited",
            Self::TimedOut => "timeout",
            Self::Disconnected => "disconnected",
            Self::Revoked => "revoked",
            Self::Killed => "killed",
            Self::DaemonStopped | Self::StateDirLost => "daemon-stopped",
            Self::NotStarted { .. } | Self::Unenforced { .. } | Self::Outdated(_) => "not-started",
            Self::Failed { .. } => "failed",
        }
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
