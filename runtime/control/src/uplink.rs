//! The values that the daemon exchanges with the uplink, the process that keeps a wing connected to its roost.

use airlock_base::{AbsPath, Context};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::caller::Caller;

/// The first argument that makes `airlock-roost` run as an uplink. The uplink reads an [`UplinkConfig`] from standard
/// input, and exits when standard input closes.
pub const UPLINK_ARGUMENT: &str = "__uplink";

const ROOST_PROGRAM: &str = "airlock-roost";

/// What the daemon needs to start an uplink, and passes on to it.
#[derive(Debug, Serialize, Deserialize)]
pub struct UplinkConfig {
    /// The path of `airlock-roost`.
    pub program: AbsPath,
    /// The state directory.
    pub state: AbsPath,
    /// The process that started the wing. Its environment is used for the uplink and for remote sessions.
    pub caller: Caller,
}

/// The state of the uplink's connection to the roost. The field names are part of `airlock wing status --json`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UplinkStatus {
    /// Whether the uplink is connected.
    pub connected: bool,
    /// Why the uplink is not connected. It is also `None` before the first attempt.
    pub error: Option<String>,
    /// The `hosted_relay` setting that the uplink is using.
    pub hosted_relay: Option<HostedRelay>,
}

/// Whether users may view and control a wing's sessions through the roost's relay.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HostedRelay {
    /// The roost relays every channel.
    #[default]
    Allow,
    /// The roost relays only passkey sign-ins and the signaling for direct connections.
    Deny,
}

/// A user's role on a wing, according to the roost. The serialized names are part of the roost's protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RoleClaim {
    /// The user is an owner of the wing.
    Owner,
    /// The user is a member of the wing's organisation.
    Member,
    /// The user is signed in to the roost, but has no role on this wing.
    None,
}

/// Returns the path of `airlock-roost`, which is installed in the same folder as the running program.
pub fn roost_program() -> Result<AbsPath, Error> {
    let current_exe = std::env::current_exe().and_then(std::fs::canonicalize).context("find this program")?;
    let program = AbsPath::from_root(current_exe.with_file_name(ROOST_PROGRAM));
    if !program.is_file() {
        return Err(Error::NoRoostProgram(program));
    }
    Ok(program)
}
