//! Describes the process on whose behalf the daemon starts sessions: an MCP server, the portal or a wing's launcher.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use airlock_base::paths::current_dir;
use airlock_base::state_dir::home;
use airlock_base::{AbsPath, Secret, StateDir};
use airlock_policy::context::{LaunchContext, LauncherProcess};
use serde::{Deserialize, Serialize};

use crate::Error;

/// The name of the machine's local owner, and therefore of an MCP client that has no name.
pub const LOCAL: &str = "local";

/// A snapshot of a process that the user started or registered. The arguments of a tool call cannot affect it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Caller {
    /// The MCP client's name in the access policy, if it has one.
    pub client: Option<String>,
    /// Whether the caller's sessions run without a sandbox.
    pub is_unsandboxed: bool,
    /// The caller's working directory.
    pub cwd: AbsPath,
    /// The process attributes that the caller's sessions inherit.
    pub process: LauncherProcess,
    home: AbsPath,
    /// The state directory as the caller named it, with its symlinks unresolved.
    unresolved_state_dir: AbsPath,
    env: Vec<(OsString, Secret)>,
}

impl Caller {
    /// Takes a snapshot of the current process.
    pub fn this_process(
        state: &StateDir,
        client: Option<String>,
        is_unsandboxed: bool,
    ) -> Result<Self, Error> {
        Ok(Self {
            client,
            is_unsandboxed,
            cwd: current_dir()?,
            process: LauncherProcess::current()?,
            home: home()?,
            unresolved_state_dir: state.unresolved_path.clone(),
            env: std::env::vars_os().map(|(name, value)| (name, Secret::new(value.as_bytes()))).collect(),
        })
    }

    /// Returns the home folder, working directory and environment that `airlock run` would see if the caller ran it.
    pub fn launch_context(&self, state: &StateDir) -> Result<LaunchContext, Error> {
        let env =
            self.env.iter().map(|(name, value)| (name.clone(), OsStr::from_bytes(value.expose()).to_owned()));
        let state = StateDir { path: state.path.clone(), unresolved_path: self.unresolved_state_dir.clone() };
        Ok(LaunchContext::new(self.home.clone(), self.cwd.clone(), env.collect(), state)?)
    }
}
