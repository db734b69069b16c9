//! Everything the daemon needs to run a session. The launcher works it out from the policy.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use airlock_base::AbsPath;
use airlock_proxy::{Egress, HostPattern, Rules};
use airlock_sandbox::launch::Inherited;
use airlock_sandbox::{FsPolicy, Needs};
use serde::{Deserialize, Serialize};

use super::{ArgumentRules, BoundarySpec, SecretSpec, SessionName, StateSpec};

/// What one sandbox runs and may reach.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SandboxSpec {
    /// The program and its arguments.
    pub argv: Vec<OsString>,
    /// Its environment, to which the daemon adds the proxy's address.
    pub env: BTreeMap<OsString, OsString>,
    /// Its files.
    pub fs: FsPolicy,
    /// Its network.
    pub network: Rules,
    /// Its proxy's way out.
    pub egress: Egress,
    /// Java's files of root certificates, without symlinks.
    pub java_stores: Vec<AbsPath>,
    /// How long it may run.
    pub timeout: Option<Duration>,
}

/// A tool that the session may call.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ToolSpec {
    /// For `tools list`.
    pub description: String,
    /// Its sandbox. The caller's arguments are added to `argv`.
    pub sandbox: SandboxSpec,
    /// Variables that hold secrets: the variable's name, and the secret's.
    pub secret_env: BTreeMap<String, String>,
    /// What it may be called with.
    pub arguments: ArgumentRules,
    /// Whether it gets a folder at [`TOOL_STATE`].
    pub has_state: bool,
}

/// One session.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SessionSpec {
    /// The user's name for it.
    pub name: Option<SessionName>,
    /// The agent's sandbox.
    pub sandbox: SandboxSpec,
    /// What encloses that, and the tools'.
    pub boundary: BoundarySpec,
    /// The folder it works in.
    pub workspace: AbsPath,
    /// The folder it starts in.
    pub cwd: AbsPath,
    /// The launcher's process state.
    pub inherited: Inherited,
    /// The launcher's own program, which becomes `airlock` inside.
    pub program: AbsPath,
    /// The tools, by name.
    pub tools: BTreeMap<String, ToolSpec>,
    /// The secrets, by name.
    pub secrets: BTreeMap<String, SecretSpec>,
    /// The state folders of the agent, if the command is one.
    pub agent_state: Vec<StateSpec>,
    /// Hosts whose refusal is not worth a word at the end.
    pub quiet_hosts: Vec<HostPattern>,
    /// Whether each step of the launch is logged.
    pub trace: bool,
    /// How its terminal, if it has one, is tied to the launcher.
    pub tie: Tie,
    /// Whether its terminal is recorded.
    pub is_recorded: bool,
    /// How the launcher came by the policy. The daemon only keeps it, for whoever reloads the session.
    #[serde(with = "serde_bytes")]
    pub origin: Vec<u8>,
}

impl SessionSpec {
    /// What its backend has to provide.
    pub fn needs(&self) -> Needs {
        let mut sandboxes = self.tools.values().map(|tool| &tool.sandbox).chain([&self.sandbox]);
        Needs {
            network: sandboxes.any(|sandbox| sandbox.network.reaches_hosts()),
            resources: self.boundary.resources.needs_group(),
        }
    }
}

/// What can change in a running session.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reload {
    /// The agent's network.
    pub network: Rules,
    /// The tools, by name.
    pub tools: BTreeMap<String, ToolSpec>,
    /// The secrets, by name. One without a spec is read again from the source that it has.
    pub secrets: BTreeMap<String, Option<SecretSpec>>,
    /// Takes the place of [`SessionSpec::origin`].
    #[serde(with = "serde_bytes")]
    pub origin: Vec<u8>,
}

/// How a session's terminal is tied to its launcher.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tie {
    /// The session ends with its launcher, unless that detaches first.
    #[default]
    Launcher,
    /// The launcher is attached, and the session outlives it.
    Kept,
    /// Nobody is attached.
    Detached,
}

/// Inside a tool's sandbox: the folder that lasts from one call to the next.
pub const TOOL_STATE: &str = "/dev/tool-state";
