//! The errors of `airlock roost start` and `airlock roost forget`.

use std::fs::TryLockError;

use airlock_base::{AbsPath, IoError, StateDirError};
use airlock_daemon::access::SharedPathError;
use airlock_policy::language::PolicyError;

use super::config::{ALLOWED_EMAILS_VAR, ConfigError};
use super::db::{DbError, OpenError};

/// Why a server command failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// `roost.yaml`, the environment or a flag is invalid.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// Another roost uses the state directory.
    #[error("cannot lock {state_dir}/roost.lock ({cause}); stop the roost that runs there")]
    Locked {
        /// The path of the state directory.
        state_dir: AbsPath,
        /// The error from taking the lock.
        cause: TryLockError,
    },
    /// A built-in wing would be open to every GitHub account.
    #[error("with --wing, anyone on GitHub could run programs here; set {ALLOWED_EMAILS_VAR}")]
    BuiltInWingOpenToGithub,
    /// The machine cannot be a built-in wing, because it is enrolled at the roost with this origin.
    #[error("this machine is enrolled at {0}; run `airlock wing unenroll`, or leave out --wing")]
    AlreadyEnrolled(String),
    /// The policy files are not safe for a shared wing.
    #[error("{0}")]
    PolicyFiles(SharedPathError),
    /// `roost.db` cannot be opened.
    #[error(transparent)]
    OpenDb(#[from] OpenError),
    /// An operation on `roost.db` failed.
    #[error(transparent)]
    Db(#[from] DbError),
    /// A system call failed.
    #[error(transparent)]
    Io(#[from] IoError),
    /// The state directory cannot be used.
    #[error(transparent)]
    StateDir(#[from] StateDirError),
    /// A file in the state directory is invalid.
    #[error(transparent)]
    StateFile(#[from] PolicyError),
    /// The user's network settings cannot be read.
    #[error(transparent)]
    Policy(#[from] airlock_policy::Error),
    /// The check for a running daemon failed.
    #[error(transparent)]
    Control(#[from] airlock_control::Error),
    /// The listener, TLS, a key or the web page could not be set up.
    #[error(transparent)]
    Remote(#[from] airlock_remote::Error),
    /// The daemon of the built-in wing failed.
    #[error(transparent)]
    Daemon(#[from] airlock_daemon::Error),
}
