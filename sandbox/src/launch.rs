//! What the daemon, the helper and a sandbox's PID 1 say to each other.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use airlock_base::{AbsPath, Secret};
use serde::{Deserialize, Serialize};

pub use crate::setup_error::{SetupError, SetupErrorKind};
use crate::{Ability, Backend, Plan, Protection};

/// Inside a sandbox with mounts of its own: the folder of Airlock's files.
pub const OWN_FOLDER: &str = "/dev/airlock";
/// Inside a session: the folder, first on `PATH`, that holds `airlock` and each tool's name.
pub const BIN_FOLDER: &str = "/dev/airlock/bin";
/// Inside a session: the socket that serves `airlock exec`.
pub const TOOL_SOCKET: &str = "/dev/airlock/tools.sock";

/// Inside: where names are answered. Resolvers use the second when they cannot read `/etc/resolv.conf`.
pub const NAME_SERVERS: [Ipv4Addr; 2] = [Ipv4Addr::new(127, 0, 0, 53), Ipv4Addr::LOCALHOST];

/// A request to the helper. Its first descriptor is the socket on which it is answered.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToHelper {
    /// Start a sandbox's first process: its PID 1, or a keeper where it has no namespaces of ours. The answer is a
    /// `Result<(), SetupError>` with its pidfd; after that the socket leads to that process.
    Sandbox(Backend),
    /// Protect these paths again in a sandbox. The next two descriptors are its user and mount namespaces, and the rest its
    /// [`Part::GuardRoot`]s. The answer is a `Result` with a [`Repaired`] for each path.
    Repair(Repairs),
}

/// What to protect in a running sandbox.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Repairs {
    /// Guarded paths.
    pub paths: Vec<Repair>,
    /// The outermost first. The sandbox could reach a root's files at its new path with none of their protection, so that
    /// path is hidden.
    pub moved_roots: Vec<MovedRoot>,
}

/// The number of one of the guard's roots, and the path to which the host has moved it.
pub type MovedRoot = (usize, AbsPath);

/// A path to protect in a running sandbox.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Repair {
    /// Which of the guard's roots it is beneath.
    pub root: usize,
    /// The path, with that root for `/`.
    pub within: AbsPath,
    /// How to protect it.
    pub protection: Protection,
}

/// What came of a [`Repair`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Repaired {
    /// It was unprotected, and is protected now.
    Now,
    /// It was protected already.
    Already,
    /// The sandbox has nothing there, or only a symlink.
    Absent,
}

/// One resource limit; `None` is unlimited.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Limit {
    /// The limit in force.
    pub soft: Option<u64>,
    /// How far the process may raise it.
    pub hard: Option<u64>,
}

/// What a command takes over from its launcher rather than from the daemon.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Inherited {
    /// The file creation mask.
    pub umask: u32,
    /// The resource limits, in the order of the backend's list.
    pub limits: Vec<Limit>,
    /// The signals that are ignored, as under `nohup`.
    pub ignored_signals: Vec<i32>,
    /// The nice value.
    pub niceness: i32,
    /// The cores it may run on.
    pub cores: Vec<usize>,
}

/// The command to run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Command {
    /// The program, looked up on the `PATH` in `env`, and its arguments.
    pub argv: Vec<OsString>,
    /// Its whole environment, apart from `secret_env`.
    pub env: Vec<(OsString, OsString)>,
    /// Variables that hold secrets.
    pub secret_env: Vec<(String, Secret)>,
    /// Where it starts.
    pub cwd: AbsPath,
    /// The rest of its process state.
    pub inherited: Inherited,
}

/// What makes `airlock exec` available inside a sandbox.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ToolAccess {
    /// The `airlock` program on the host.
    pub program: AbsPath,
    /// Further names for it in [`BIN_FOLDER`].
    pub names: Vec<String>,
}

/// What a PID 1 builds. Its first message is this with a [`Command`]; or, in namespaces of Airlock's own, with `None`, and
/// the command follows when there is one. Three descriptors come with the command: standard input, output and error.
/// Those that are terminals are replaced by a pty with the same settings. Any further one is the `cgroup.procs` of a group for the command.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    /// What enforces it.
    pub ability: Ability,
    /// For any backend but `namespaces`: an empty folder on the host for what the sandbox has of its own.
    pub scratch: Option<AbsPath>,
    /// The file system.
    pub plan: Plan,
    /// For the backend of that name, which can protect paths that are absent.
    pub seatbelt: Option<crate::seatbelt::Policy>,
    /// Loopback addresses inside at which the daemon wants to listen, the proxy's own first.
    pub listen: Vec<SocketAddr>,
    /// Ranges, as an address and a prefix length, in which the daemon wants to answer on every port.
    pub catch: Vec<(Ipv4Addr, u8)>,
    /// Present for a session, absent for a tool.
    pub tools: Option<ToolAccess>,
    /// Patterns for folder names, in any case. A `mkdir` or `rmdir` of one goes to the daemon as a [`LockCall`].
    pub locks: Vec<String>,
}

impl Launch {
    pub(crate) fn scratch(&self) -> Result<&AbsPath, SetupError> {
        self.scratch.as_ref().ok_or_else(|| SetupError::new("fill the sandbox's folder", "it has none"))
    }
}

/// The answer to a [`Launch`]: what each of the descriptors is that come with it.
pub type Ready = Vec<Part>;

/// A descriptor that a sandbox hands to the daemon.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// The user namespace, and then the mount namespace.
    Namespace,
    /// One of the roots of the plan's guard, in their order, as it is mounted inside.
    GuardRoot,
    /// A raw socket that sees each TCP packet inside.
    Raw,
    /// A UDP socket at one of the [`NAME_SERVERS`].
    NameServer,
    /// The line for [`SocketWanted`].
    SocketLine,
    /// The proxy's own port.
    Proxy,
    /// A listener that stands for this port of the host's loopback.
    LocalPort(u16),
    /// The listener for `airlock exec`.
    ToolSocket,
    /// The master of the command's pty.
    Terminal,
    /// The line for [`LockCall`]s. It is missing where seccomp cannot pass calls on.
    LockLine,
}

/// Descriptors, each with what it is.
pub type Parts = Vec<(Part, OwnedFd)>;

/// Asks a PID 1 for a new TCP socket of its network, on a line of its own. The answer is a `Result<(), SetupError>`
/// with the socket.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct SocketWanted {
    /// For IPv6, rather than IPv4.
    pub is_ipv6: bool,
}

/// A call of a sandboxed process that may take or release one of an agent's locks. It waits for the [`LockAnswer`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LockCall {
    /// Which call it is.
    pub action: LockAction,
    /// The device and the inode of the folder that the name is in.
    pub folder: (u64, u64),
    /// The last part of the call's path.
    pub name: OsString,
}

/// The kinds of [`LockCall`].
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum LockAction {
    /// `mkdir`.
    Take,
    /// `rmdir`.
    Release,
}

/// What becomes of a [`LockCall`].
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum LockAnswer {
    /// The kernel makes the call, as if it had not been stopped.
    NotShared,
    /// The daemon has made it.
    Done,
    /// It fails with this error number.
    Failed(i32),
}

/// Later messages to a PID 1.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum ToInit {
    /// Send this signal to the command's process group.
    Signal(i32),
    /// Send SIGTERM to every process, and exit once they are gone.
    Terminate,
}

/// Later messages from a PID 1.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum FromInit {
    /// The command was stopped, by Ctrl+Z for example.
    Stopped,
    /// The command has ended.
    Exited {
        /// 128+N for signal N.
        status: u8,
        /// No other process is left, and this one only waits for its socket to close.
        is_last: bool,
    },
}
