//! The messages between the daemon, the helper and a sandbox's first process (its PID 1 or its keeper).

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use airlock_base::{AbsPath, Secret};
use serde::{Deserialize, Serialize};

pub use crate::backend::ToolAccess;
use crate::backend::{Backend, BackendSupport, seatbelt};
pub use crate::error::{SetupError, SetupErrorKind};
pub use crate::plan::builtin_paths::{AIRLOCK_FOLDER, BIN_FOLDER, CONTAINER_SOCKET, TOOL_SOCKET};
pub use crate::plan::{MaskUpdate, MovedRoot, Repair, RepairOutcome, RepairRequest};
use crate::plan::{Plan, Stub, WriteGrant, WriteRules};
use crate::write_protocol::VersionMount;

/// The addresses at which the daemon serves DNS inside a sandbox. Resolvers fall back to the second address when they
/// cannot read `/etc/resolv.conf`.
pub const NAME_SERVERS: [Ipv4Addr; 2] = [Ipv4Addr::new(127, 0, 0, 53), Ipv4Addr::LOCALHOST];

/// A request to the helper. The first descriptor sent with the request is the socket for the response.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToHelper {
    /// Start a sandbox's first process: a PID 1 for the `namespaces` backend, and otherwise a keeper.
    ///
    /// The response is a `Result<(), SetupError>` with a pidfd of the new process. Afterwards the response socket is
    /// connected to that process.
    Sandbox(Backend),
    /// Protect paths again in a running sandbox. The response socket is followed by the sandbox's user namespace, its
    /// mount namespace, and its [`FdRole::GuardRoot`]s.
    ///
    /// The response is a `Result` with a [`RepairOutcome`] for each path.
    Repair(RepairRequest),
    /// Bring the overlays of a running sandbox up to date. The response socket is followed by the sandbox's user
    /// namespace, its mount namespace, and its [`FdRole::Scratch`] if it has one.
    ///
    /// The response is a `Result<(), SetupError>`.
    UpdateMasks(MaskUpdate),
    /// Mount versions of held files in a running sandbox. The response socket is followed by the sandbox's user
    /// namespace, its mount namespace, and the roots in which it can hold files.
    ///
    /// The response is a `Result<(), SetupError>`.
    MountVersions(Vec<VersionMount>),
    /// Mount a granted path in a running sandbox. The response socket is followed by the sandbox's user namespace, its
    /// mount namespace, and every [`FdRole::Scratch`] that it has, the oldest first.
    ///
    /// The response is a `Result<(), SetupError>` with the new mount, and the scratch tmpfs of that mount.
    MountGrant(Box<GrantMount>),
}

/// The mounts for one granted path.
#[derive(Debug, Serialize, Deserialize)]
pub struct GrantMount {
    /// A plan with only the mounts at and beneath the path.
    pub plan: Plan,
    /// The path.
    pub path: AbsPath,
    /// What to create in the sandbox, if the mount point is hidden there.
    pub stub: Option<Stub>,
}

/// One resource limit. `None` means unlimited.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct InheritedLimit {
    /// The limit that the kernel enforces.
    pub soft: Option<u64>,
    /// How far the process may raise the soft limit.
    pub hard: Option<u64>,
}

/// The process state that a command inherits from its launcher rather than from the daemon.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Inherited {
    /// The file creation mask.
    pub umask: u32,
    /// The resource limits, in the order of `this_process::RESOURCES`.
    pub limits: Vec<InheritedLimit>,
    /// The signals that are ignored, as under `nohup`.
    pub ignored_signals: Vec<i32>,
    /// The nice value.
    pub niceness: i32,
    /// The CPU affinity: the cores on which the command may run.
    pub cores: Vec<usize>,
}

/// The command to run in a sandbox.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Command {
    /// The program, which is looked up on the `PATH` in `env`, and its arguments.
    pub argv: Vec<OsString>,
    /// The whole environment, apart from `secret_env`.
    pub env: Vec<(OsString, OsString)>,
    /// The variables that hold secrets.
    pub secret_env: Vec<(String, Secret)>,
    /// The working directory.
    pub cwd: AbsPath,
    /// The rest of the process state.
    pub inherited: Inherited,
    /// Present if the sandbox has a write broker.
    pub broker: Option<BrokerStart>,
}

/// When a command may start, once its write broker has told the daemon about the sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum BrokerStart {
    /// The command starts without waiting for the daemon.
    AtOnce,
    /// The command starts after the daemon has mounted the versions that earlier sessions have left.
    WaitForHeldFiles,
}

/// The sandbox that a first process is to build.
///
/// The first message to that process is `(Launch, Command)`. With the `namespaces` backend the command may be `None`:
/// the process then builds a spare, and receives the [`Command`] in a later message.
///
/// The command comes with three descriptors: standard input, output and error. Any of them that is a terminal is
/// replaced by a pty with the same settings. For a write broker, its connection to the daemon and the workspace's lock
/// file follow. Each further descriptor is the list of members of a cgroup that the command joins.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    /// The backend that enforces the plan, and what that backend can do on this machine.
    pub support: BackendSupport,
    /// An empty folder on the host for the sandbox's private files. Every backend except `namespaces` needs one.
    pub scratch: Option<AbsPath>,
    /// The file system.
    pub plan: Plan,
    /// The rules for the `seatbelt` backend. Unlike the plan's mounts, they also cover paths that do not exist.
    pub seatbelt: Option<seatbelt::SeatbeltRules>,
    /// The loopback addresses in the sandbox on which the daemon listens. The first is the proxy's address.
    pub listen: Vec<SocketAddr>,
    /// The address ranges, each with its prefix length, in which the daemon accepts connections on every port.
    pub intercepted_ranges: Vec<(Ipv4Addr, u8)>,
    /// Present for a session's sandbox, and absent for a tool's sandbox.
    pub tools: Option<ToolAccess>,
    /// Case-insensitive patterns for the names of an agent's lock folders. A `mkdir` or `rmdir` of a matching name is
    /// sent to the daemon as a [`LockRequest`].
    pub lock_patterns: Vec<String>,
    /// Whether the sandbox's processes may trace each other.
    pub allows_debugging: bool,
}

impl Launch {
    /// The rules for the write broker, if the sandbox has one.
    pub fn write_rules(&self) -> Option<&WriteRules> {
        self.support.write_rules(&self.plan)
    }

    pub(crate) fn scratch(&self) -> Result<&AbsPath, SetupError> {
        self.scratch
            .as_ref()
            .ok_or_else(|| SetupError::new("fill the sandbox's folder", "the launch request names no folder"))
    }
}

/// The descriptors that come with a command for its write broker.
#[derive(Debug)]
pub struct BrokerFds {
    /// The connection on which the broker sends [`FromBroker`](crate::write_protocol::FromBroker) messages.
    pub daemon: OwnedFd,
    /// The file that all the brokers of a workspace lock.
    pub lock_file: OwnedFd,
}

/// The successful response to a [`Launch`]: the role of each descriptor that comes with the response.
pub type LaunchResponse = Vec<FdRole>;

/// The role of a descriptor that a sandbox passes to the daemon.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FdRole {
    /// A namespace of the sandbox. The user namespace comes first, and the mount namespace second.
    Namespace,
    /// A root folder of the plan's guard, opened inside the sandbox. The roots come in the guard's order.
    GuardRoot,
    /// The tmpfs with the masks of the sandbox's overlays.
    Scratch,
    /// A raw socket that receives every TCP packet in the sandbox.
    RawSocket,
    /// A UDP socket at one of the [`NAME_SERVERS`].
    NameServer,
    /// The connection on which the daemon sends [`SocketRequest`]s.
    SocketRequests,
    /// The proxy's listener.
    Proxy,
    /// A listener whose connections the daemon forwards to this port of the host's loopback interface.
    LocalPort(u16),
    /// The listener for `airlock exec`.
    ToolSocket,
    /// The listener for the API of the session's container engine.
    ContainerSocket,
    /// The master side of the command's pty.
    Terminal,
    /// The connection on which the daemon receives [`LockRequest`]s. Missing if seccomp cannot intercept the calls.
    LockRequests,
}

/// The descriptors that a sandbox passes to the daemon, each with its role.
pub type SandboxFds = Vec<(FdRole, OwnedFd)>;

/// Asks a first process to create a TCP socket in the sandbox's network. The response is a `Result<(), SetupError>`
/// with the socket.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct SocketRequest {
    /// Whether the socket is for IPv6 rather than IPv4.
    pub is_ipv6: bool,
}

/// A system call that may take or release one of an agent's locks. The caller blocks until the [`LockResponse`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LockRequest {
    /// Which system call was made.
    pub action: LockAction,
    /// The device and inode numbers of the folder that contains the lock.
    pub folder: (u64, u64),
    /// The last component of the lock's path.
    pub name: OsString,
}

/// The kinds of [`LockRequest`].
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum LockAction {
    /// `mkdir`.
    Take,
    /// `rmdir`.
    Release,
}

/// The daemon's response to a [`LockRequest`].
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum LockResponse {
    /// The path is not a lock that is shared with the host, so the kernel runs the system call as usual.
    NotShared,
    /// The daemon has performed the operation on the host.
    Done,
    /// The system call fails with this `errno`.
    Failed(i32),
}

/// A message to a first process whose command is running.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToInit {
    /// Have the write broker serve one more folder. The workspace's lock file comes with the message, locked
    /// exclusively, so the broker serves no call between the mount and this message.
    GrantWrites(Box<WriteGrant>),
    /// Send this signal to the command's process group.
    Signal(i32),
    /// Send SIGTERM to every process, and exit once they have all ended.
    Terminate,
}

/// A message from a first process whose command has started.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum FromInit {
    /// The command was stopped, by Ctrl+Z for example.
    Stopped,
    /// The command has ended.
    Exited {
        /// The exit status, or 128+N for signal N.
        status: u8,
        /// Whether the first process is the only one left, and merely waits for the daemon to close the connection.
        is_last: bool,
    },
}
