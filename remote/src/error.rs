//! The errors of this crate. Each message gives the cause and, where there is one, the next step.

use std::io;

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
    Control(#[from] airlock_control::Error),
    #[error(
        "this build has no portal, because {0}; with Node.js 20 or later and npm, build it again with AIRLOCK_PORTAL=required"
    )]
    NoPortal(&'static str),
    #[error("cannot listen on {address}: {cause}; pass --listen with another port")]
    Listen { address: std::net::SocketAddr, cause: io::Error },
    #[error(
        "the local authority in {folder} is damaged ({cause}); withdraw its trust with `airlock local-cert remove` or, if that fails too, in your browser's settings, and delete that folder"
    )]
    DamagedAuthority { folder: AbsPath, cause: String },
    /// The daemon's own words, or a roost's.
    #[error("{0}")]
    Refused(String),
}
