//! The request to start a session, and the events that its launcher then receives.

use std::os::fd::OwnedFd;
use std::time::Instant;

use airlock_base::AbsPath;
use airlock_policy::spec::SessionSpec;
use airlock_sandbox::PathRule;

use super::terminal::Attachment;

/// Scans the workspace just before a session starts, and returns more path rules. The callback may block.
///
/// The scan must reflect the workspace as it is at the given instant or later.
pub type LaunchScan = Box<dyn FnOnce(Instant) -> Vec<PathRule> + Send + Sync>;

/// Scans the workspace after a session's processes are gone, and returns more notes for the user. The callback may
/// block.
///
/// The arguments are the workspace's current path, and the changed paths that other notes already report.
pub type ExitScan = Box<dyn FnOnce(&AbsPath, &[AbsPath]) -> Vec<String> + Send + Sync>;

/// A request to start a session.
pub struct Admission {
    /// What the session runs and may access.
    pub spec: Box<SessionSpec>,
    /// The command's standard input, output and error.
    pub stdio: Vec<OwnedFd>,
    /// Who starts the session. `None` is the command line.
    pub principal: Option<Principal>,
    /// Adds path rules to the session's policy.
    pub launch_scan: LaunchScan,
    /// Adds notes to the session's outcome.
    pub exit_scan: ExitScan,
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
        /// A warning to show the user at the start.
        warning: Option<String>,
    },
    /// The command was suspended, by Ctrl+Z for example.
    Stopped,
}
