//! The messages between the daemon and the first process of a container engine.

use airlock_base::{AbsPath, IoError};
use serde::{Deserialize, Serialize};

use crate::error::SetupError;
use crate::launch::Inherited;
use crate::plan::{Mount, MountKind, Plan, Visibility};

/// The command-line argument that runs the program as a container engine. Standard input is the daemon's connection.
pub const ENGINE_ARGUMENT: &str = "__containers";

/// The daemon's first message. Any later message, or the end of the connection, ends the engine.
///
/// It comes with the session's user namespace, its mount namespace and the listener for Docker's API. Each further
/// descriptor is the list of members of a cgroup that the engine joins.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EngineLaunch {
    /// Airlock's state directory.
    pub state_dir: AbsPath,
    /// The workspace.
    pub workspace: AbsPath,
    /// Whether containers can mount the workspace. They can if the session can write it.
    pub shows_workspace: bool,
    /// Whether containers share the session's `/tmp`. They do if no folder of the host's is writable there.
    pub shares_tmp: bool,
    /// The session's limits and scheduling.
    pub inherited: Inherited,
}

impl EngineLaunch {
    /// The launch for a session that has this `plan`.
    pub fn new(plan: &Plan, state_dir: AbsPath, workspace: AbsPath, inherited: Inherited) -> Self {
        let tmp = AbsPath::from_root("/tmp");
        // The write broker names files by the paths of such folders, so no container may be able to move one.
        let is_brokered_folder = |(path, mount): (&AbsPath, &Mount)| {
            let is_overlay = matches!(mount.kind, MountKind::Overlay { .. });
            path.is_beneath(&tmp)
                && (is_overlay || (mount.kind == MountKind::Writable && plan.view.is_folder(path)))
        };
        let is_private = plan.mounts.get(&tmp).is_some_and(|mount| mount.kind == MountKind::Private);
        Self {
            shows_workspace: plan.view.at(&workspace) == Visibility::Writable,
            shares_tmp: is_private && !plan.mounts.iter().any(is_brokered_folder),
            state_dir,
            workspace,
            inherited,
        }
    }
}

/// A message to the daemon.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromEngine {
    /// The engine's network exists. These descriptors come with the message:
    ///
    /// 1. the UDP socket that receives every DNS query;
    /// 2. the listener that receives every connection to another machine;
    /// 3. the listener that receives every connection to the engine's own addresses;
    /// 4. the connection on which the daemon sends [`SocketRequest`](crate::launch::SocketRequest)s;
    /// 5. the connection on which the daemon receives [`PortRequest`]s.
    Network,
    /// The last message. No container is left.
    Ended(EngineReport),
}

/// How an engine has ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct EngineReport {
    /// Why it has ended.
    pub end: EngineEnd,
    /// The entries at the top of the workspace in which containers made changes, which are discarded.
    pub discarded: Vec<String>,
}

impl From<SetupError> for EngineReport {
    fn from(error: SetupError) -> Self {
        Self { end: error.into(), discarded: Vec::new() }
    }
}

/// Why an engine has ended.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum EngineEnd {
    /// The daemon has asked for it.
    #[error("the session has ended")]
    Requested,
    /// Podman has exited. Its standard error has the cause.
    #[error("Podman has exited")]
    Exited,
    /// The path, relative to the workspace, became hidden in the session, and could not be hidden from containers.
    #[error(
        "all containers were stopped, because {0} is now hidden, and a container was using its folder or had left a \
         process behind; start them again"
    )]
    CannotHide(String),
    /// A step has failed.
    #[error(transparent)]
    Failed(#[from] SetupError),
}

impl From<IoError> for EngineEnd {
    fn from(error: IoError) -> Self {
        Self::Failed(error.into())
    }
}

/// Asks the daemon to forward a port of the session's loopback to the same port of the engine's.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum PortRequest {
    /// Start forwarding. The daemon answers with a [`PortResponse`].
    Open(u16),
    /// Stop forwarding. There is no answer.
    Close(u16),
}

/// The daemon's answer to [`PortRequest::Open`].
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum PortResponse {
    /// The session's loopback has a listener on the port.
    Opened,
    /// The daemon cannot listen on the port, which is usually in use in the session.
    Unavailable,
    /// The limit on forwarded ports has been reached.
    TooMany,
}
