//! Everything that the daemon needs in order to run a session.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use airlock_base::AbsPath;
use airlock_journal::store::Retention;
use airlock_proxy::{Egress, Rules};
use airlock_sandbox::launch::Inherited;
use airlock_sandbox::{FsPolicy, PathRule, Requirements};
use serde::{Deserialize, Serialize};

use super::{
    ArgumentRules, BrowserSpec, IsolationSpec, NotifySpec, ResumeSpec, SecretSpec, SessionName, SigningSpec,
    StateSpec,
};
use crate::held_scan::HeldScan;

/// The path, in a tool's sandbox, of the folder that persists from one call to the next.
pub const TOOL_STATE: &str = "/dev/tool-state";

/// What one sandbox runs and may reach.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SandboxSpec {
    /// The program and its arguments.
    pub argv: Vec<OsString>,
    /// The environment, to which the daemon adds the proxy's address.
    pub env: BTreeMap<OsString, OsString>,
    /// The path rules.
    pub fs: FsPolicy,
    /// A search that adds to the path rules just before the launch.
    pub held_scan: Option<HeldScan>,
    /// The rules for the sandbox's proxy.
    pub network: Rules,
    /// The upstream proxy and the root certificates for outgoing connections.
    pub egress: Egress,
    /// The Java trust stores that need the additional root certificates, with symlinks resolved.
    pub java_stores: Vec<AbsPath>,
    /// How long the program may run.
    pub timeout: Option<Duration>,
    /// Whether the sandbox's processes may trace each other.
    pub allows_debugging: bool,
}

/// A tool that the session may call.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ToolSpec {
    /// The text for `airlock tools list`.
    pub description: String,
    /// The tool's sandbox. The caller's arguments are appended to its `argv`.
    pub sandbox: SandboxSpec,
    /// The name of a secret, for each variable that holds one.
    pub secret_env: BTreeMap<String, String>,
    /// The arguments that are allowed and denied.
    pub arguments: ArgumentRules,
    /// Whether the tool gets a folder at [`TOOL_STATE`].
    pub has_state: bool,
    /// Whether standard output carries a binary protocol. It is then not redacted, because holding back a byte that
    /// could start a secret would stall both sides. Only for a built-in tool that gets no secret.
    pub has_raw_output: bool,
}

/// One session.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SessionSpec {
    /// The name that the user gave the session.
    pub name: Option<SessionName>,
    /// The agent's sandbox.
    pub sandbox: SandboxSpec,
    /// The backend and the limits, for the agent and the tools.
    pub isolation: IsolationSpec,
    /// The workspace.
    pub workspace: AbsPath,
    /// The folder in which the command starts.
    pub cwd: AbsPath,
    /// The process state that the command inherits from the launcher.
    pub inherited: Inherited,
    /// The launcher's executable, which becomes `airlock` inside the sandbox.
    pub program: AbsPath,
    /// The tools, by name.
    pub tools: BTreeMap<String, ToolSpec>,
    /// The secrets, by name.
    pub secrets: BTreeMap<String, SecretSpec>,
    /// The agent's state folders. It is empty if the session has no profile.
    pub agent_state: Vec<StateSpec>,
    /// How to open the agent's login page on the host, if that is possible.
    pub browser: Option<BrowserSpec>,
    /// How to sign the session's commits and tags. `None` if its git runs the signing programs directly.
    pub signing: Option<SigningSpec>,
    /// Whether the session gets a container engine.
    pub has_containers: bool,
    /// Whether each step of the launch is logged.
    pub trace: bool,
    /// Whether the session ends with its launcher.
    pub lifetime: SessionLifetime,
    /// Whether the session's terminal is recorded.
    pub is_recorded: bool,
    /// When the session's journal expires, or `None` if it keeps none.
    pub journal: Option<Retention>,
    /// How long the session's last screen and answer are kept, or `None` if they are not stored.
    pub history: Option<Duration>,
    /// How to notify the user when the session needs them or ends.
    pub notify: Option<NotifySpec>,
    /// Whether the session runs an agent, whose changes are summed up when it ends.
    pub is_agent: bool,
    /// How the agent names its conversation when it exits.
    pub resume: Option<ResumeSpec>,
    /// An encoded [`ReloadState`](crate::reload::ReloadState). The daemon keeps it until the policy is resolved
    /// again.
    #[serde(with = "serde_bytes")]
    pub reload_state: Vec<u8>,
}

impl SessionSpec {
    /// The features that the backend must provide.
    pub fn requirements(&self) -> Requirements {
        let mut sandboxes = self.tools.values().map(|tool| &tool.sandbox).chain([&self.sandbox]);
        Requirements {
            network: sandboxes.any(|sandbox| sandbox.network.reaches_hosts()),
            resources: self.isolation.resources.needs_cgroup(),
        }
    }
}

/// The parts of a running session that a reload replaces.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reload {
    /// The rules for the agent's proxy.
    pub network: Rules,
    /// The paths that the policy has granted since the launch.
    pub paths: Vec<PathGrant>,
    /// The tools, by name.
    pub tools: BTreeMap<String, ToolSpec>,
    /// The secrets, by name. A secret without a specification is read again from its existing source.
    pub secrets: BTreeMap<String, Option<SecretSpec>>,
    /// Replaces [`SessionSpec::reload_state`].
    #[serde(with = "serde_bytes")]
    pub reload_state: Vec<u8>,
}

/// A path rule for a running session.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PathGrant {
    /// The `ro:` or `rw:` rule.
    pub rule: PathRule,
    /// The new rules that restrict paths beneath it.
    pub restrictions: Vec<PathRule>,
}

/// Whether a session outlives its launcher.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SessionLifetime {
    /// The session ends with its launcher, unless the launcher detaches first.
    #[default]
    EndsWithLauncher,
    /// The launcher attaches to the session's terminal, and the session outlives the launcher.
    Kept,
    /// The session starts with no client attached, and outlives the launcher.
    Detached,
}
