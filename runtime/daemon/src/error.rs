//! The errors of this crate. Each message gives the cause and, where there is one, the next step.

use airlock_base::AbsPath;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] airlock_base::IoError),
    #[error(transparent)]
    StateDir(#[from] airlock_base::StateDirError),
    #[error(transparent)]
    Policy(#[from] airlock_policy::language::PolicyError),
    #[error(transparent)]
    Plan(#[from] airlock_sandbox::PlanError),
    #[error(transparent)]
    Resolve(#[from] airlock_policy::Error),
    #[error(transparent)]
    Control(#[from] airlock_control::Error),
    #[error(transparent)]
    Remote(#[from] airlock_remote::Error),
    #[error("a daemon is already running for {0}; `airlock daemon stop` stops it")]
    AlreadyRunning(AbsPath),
    #[error("the daemon stopped because its {role:?} failed: {cause}")]
    DaemonFailed { role: airlock_actors::supervision::Role, cause: String },
    #[error(
        "`{command}` failed: {failure}; without a service manager, `airlock run` starts the daemon by itself"
    )]
    ServiceManager { command: String, failure: String },
    #[error(
        "a service cannot name a path with control characters or invalid UTF-8; move the program, or set AIRLOCK_DIR"
    )]
    UnfitForService,
    /// The daemon's own words, or a roost's.
    #[error("{0}")]
    Refused(String),
}
