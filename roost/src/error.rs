//! The errors of this crate. Each message gives the cause and, where there is one, the next step.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] airlock_base::IoError),
    #[error(transparent)]
    StateDir(#[from] airlock_base::StateDirError),
    #[error(transparent)]
    Policy(#[from] airlock_policy::language::PolicyError),
    #[error(transparent)]
    Resolve(#[from] airlock_policy::Error),
    #[error(transparent)]
    Control(#[from] airlock_control::Error),
    #[error(transparent)]
    Remote(#[from] airlock_remote::Error),
    #[error(transparent)]
    Daemon(#[from] airlock_daemon::Error),
    /// The daemon's own words, or a roost's.
    #[error("{0}")]
    Refused(String),
}
