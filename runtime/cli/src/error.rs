//! The errors of this crate. Each message gives the cause and, where there is one, the next step.

use std::io;

use airlock_actors::SessionId;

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
    #[error(transparent)]
    Daemon(#[from] airlock_daemon::Error),
    #[error(transparent)]
    Roost(Box<dyn std::error::Error + Send + Sync>),
    #[error("{0} does not have the expected SHA-256, so it is not approved; find out what changed")]
    OtherDigest(String),
    #[error("there is no airlock.yaml here or in a folder above; `airlock init` writes one")]
    NoProjectPolicy,
    #[error("a command is needed; run `airlock run COMMAND`, or set `shell` in the policy")]
    NoCommand,
    #[error("{0} (the session keeps its old policy)")]
    NotReloaded(Box<Self>),
    #[error(
        "the audit log is not as it was written; keep a copy, and find out who had access to the state directory"
    )]
    BrokenChain,
    #[error("the audit log knows no session; start one with `airlock run`")]
    NoSessionYet,
    #[error("no daemon is running; `airlock run` or `airlock daemon start` starts one")]
    NoDaemon,
    #[error(transparent)]
    AppArmor(#[from] crate::doctor::apparmor::Refusal),
    #[error("{0}, not here; if you mean that one, name it")]
    RanElsewhere(String),
    #[error("wing.yaml is saved, but not in force: {0}")]
    NotInForce(Box<Self>),
    /// The daemon's own words, or a roost's.
    #[error("{0}")]
    Refused(String),
    #[error("{0} has ended, and its terminal is gone; `airlock daemon logs --session {0}` shows how it went")]
    Over(SessionId),
    #[error("the time ran out; `airlock session read {0}` shows what is there")]
    WaitedInVain(String),
    #[error("{0} ended without showing that text; `airlock session read {0}` shows what it did")]
    EndedFirst(SessionId),
    #[error("this works only inside a session; start one with `airlock run`")]
    OutsideSession,
    #[error("inside a session only `airlock exec` and `airlock tools list` work; run this outside it")]
    InsideSession,
    #[error("this session's tools are closed ({0}); it was revoked or is ending, so start a new one")]
    ToolsClosed(io::Error),
}

impl Error {
    /// The failed system call, if this error is one.
    pub fn as_io(&self) -> Option<&airlock_base::IoError> {
        match self {
            Self::Io(error)
            | Self::Resolve(airlock_policy::Error::Io(error))
            | Self::Control(airlock_control::Error::Io(error))
            | Self::Remote(airlock_remote::Error::Io(error))
            | Self::Daemon(airlock_daemon::Error::Io(error)) => Some(error),
            _ => None,
        }
    }
}
