//! Who makes a call. It describes the process that the user registered, and no argument of a tool reaches it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use airlock_base::paths::current_dir;
use airlock_base::state_dir::home;
use airlock_base::{AbsPath, Secret, StateDir};
use airlock_policy::setting::{Process, Setting};
use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Caller {
    pub client: Option<String>,
    /// Its sessions are to have no sandbox.
    pub is_unsandboxed: bool,
    pub cwd: AbsPath,
    pub process: Process,
    home: AbsPath,
    /// As that names the state directory.
    state: AbsPath,
    env: Vec<(OsString, Secret)>,
}

impl Caller {
    pub fn this_process(
        state: &StateDir,
        client: Option<String>,
        is_unsandboxed: bool,
    ) -> Result<Self, Error> {
        Ok(Self {
            client,
            is_unsandboxed,
            cwd: current_dir()?,
            process: Process::this()?,
            home: home()?,
            state: state.unresolved_path.clone(),
            env: std::env::vars_os().map(|(name, value)| (name, Secret::new(value.as_bytes()))).collect(),
        })
    }

    /// What `airlock run` would find in the caller's place.
    pub fn setting(&self, state: &StateDir) -> Result<Setting, Error> {
        let env =
            self.env.iter().map(|(name, value)| (name.clone(), OsStr::from_bytes(value.expose()).to_owned()));
        let state = StateDir { path: state.path.clone(), unresolved_path: self.state.clone() };
        Ok(Setting::new(self.home.clone(), self.cwd.clone(), env.collect(), state)?)
    }
}

/// Stands for the local owner, and so for the client without a name.
pub const LOCAL: &str = "local";
