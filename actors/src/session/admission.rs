//! The request to start a session, and the events that its launcher then receives.

use std::os::fd::OwnedFd;

use airlock_policy::spec::SessionSpec;

use super::terminal::Attachment;

/// A request to start a session.
pub struct Admission {
    /// What the session runs and may access.
    pub spec: Box<SessionSpec>,
    /// The command's standard input, output and error.
    pub stdio: Vec<OwnedFd>,
    /// Who starts the session. `None` is the command line.
    pub principal: Option<Principal>,
    /// Is dropped once the session's processes have ended, such as a share of the principal's quota.
    pub lease: Option<Box<dyn Send + Sync>>,
}

/// A caller other than the command line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Principal {
    /// The caller's name in logs. Quotas are counted by this name.
    pub name: String,
    /// The owner of the sessions that the caller sees and starts. `None` is the local owner.
    pub owner: Option<String>,
}

/// A notification from a session to its launcher.
pub enum SessionEvent {
    /// The command runs.
    Started {
        /// If the launcher is attached to a terminal: its attachment, and the pty's master for reading the modes.
        terminal: Option<(Attachment, OwnedFd)>,
        /// The warnings to show the user at the start.
        warnings: Vec<String>,
    },
    /// The command was suspended, by Ctrl+Z for example.
    Stopped,
}
