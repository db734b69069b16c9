//! The messages between the daemon and the uplink process.

use airlock_base::{AbsPath, Context};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::caller::Caller;

/// The argument that makes the remote program an uplink. It reads its [`Brief`] on standard input, and exits when that closes.
pub const ARGUMENT: &str = "__uplink";

#[derive(Debug, Serialize, Deserialize)]
pub struct Brief {
    /// The remote program.
    pub program: AbsPath,
    pub state: AbsPath,
    pub caller: Caller,
}

/// How the uplink last said that it fares.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub connected: bool,
    /// Why not, unless it has yet to try.
    pub error: Option<String>,
    pub hosted_relay: Option<HostedRelay>,
}

/// Whether sessions may be seen and steered through the roost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HostedRelay {
    #[default]
    Allow,
    Deny,
}

/// What the roost says that a person is to a wing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Claim {
    Owner,
    Member,
    /// Signed in, and no more.
    None,
}

const PROGRAM: &str = "airlock-roost";

/// It is installed beside this one.
pub fn program() -> Result<AbsPath, Error> {
    let own = std::env::current_exe().and_then(std::fs::canonicalize).context("find this program")?;
    let program = AbsPath::from_root(own.with_file_name(PROGRAM));
    if program.is_file() { Ok(program) } else { Err(Error::NoRoostProgram(program)) }
}
