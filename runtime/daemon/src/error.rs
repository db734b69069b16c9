//! The error of this crate's commands. Each message gives the cause and, where there is one, the next step.

use airlock_actors::supervision::Role;
use airlock_base::AbsPath;

use crate::access::{SharedPathError, WriteError};

/// Why the daemon, or a command that manages it, failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An I/O operation failed.
    #[error(transparent)]
    Io(#[from] airlock_base::IoError),
    /// The state directory cannot be used.
    #[error(transparent)]
    StateDir(#[from] airlock_base::StateDirError),
    /// A file of the access policy is invalid.
    #[error(transparent)]
    Policy(#[from] airlock_policy::language::PolicyError),
    /// A request to the daemon failed.
    #[error(transparent)]
    Control(#[from] airlock_control::Error),
    /// A roost that runs in the daemon's process could not print its address.
    #[error(transparent)]
    Remote(#[from] airlock_remote::Error),
    /// A file of the access policy cannot be written.
    #[error(transparent)]
    WriteAccessPolicy(#[from] WriteError),
    /// The paths of a shared wing are unsafe.
    #[error(transparent)]
    SharedPath(#[from] SharedPathError),
    /// Another daemon holds the lock of this state directory.
    #[error("a daemon is already running for {0}; `airlock daemon stop` stops it")]
    AlreadyRunning(AbsPath),
    /// The failure of an actor stopped the daemon.
    #[error("the daemon stopped because its {role:?} failed: {cause}")]
    DaemonFailed {
        /// The actor that failed.
        role: Role,
        /// The actor's error or panic message.
        cause: String,
    },
    /// `systemctl` or `launchctl` failed.
    #[error(
        "`{command}` failed: {failure}; without a service manager, `airlock run` starts the daemon by itself"
    )]
    ServiceManager {
        /// The command line.
        command: String,
        /// The command's error output, or the reason that it did not start.
        failure: String,
    },
    /// A path cannot be written in a service definition.
    #[error(
        "a service cannot name a path with control characters or invalid UTF-8; move the program, or set AIRLOCK_DIR"
    )]
    InvalidServicePath,
    /// `wing start --local-only` was run for a wing that is built into a roost.
    #[error("this wing is built into a roost; stop that roost, and run `airlock wing unenroll`")]
    BuiltInWing,
}
