//! Where and by whom a policy is used: all that it is read against.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use airlock_base::paths::{current_dir, real_path};
use airlock_base::state_dir::home;
use airlock_base::{AbsPath, Context, StateDir};
use airlock_sandbox::launch::Inherited;
use serde::{Deserialize, Serialize};

use crate::Error;

/// What a session takes over from whoever starts it, besides the [`Setting`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Process {
    pub inherited: Inherited,
    /// It becomes `airlock` inside.
    pub program: AbsPath,
}

impl Process {
    pub fn this() -> Result<Self, Error> {
        Ok(Self {
            inherited: Inherited::capture().context("read this process's limits")?,
            program: std::env::current_exe().map(AbsPath::from_root).context("find this program")?,
        })
    }
}

#[derive(Clone)]
pub struct Setting {
    /// Without symlinks.
    pub home: AbsPath,
    /// `$HOME` as the launcher spells it.
    pub spelled_home: AbsPath,
    pub cwd: AbsPath,
    pub workspace: AbsPath,
    pub state: StateDir,
    pub env: BTreeMap<OsString, OsString>,
    /// For a member of a shared wing.
    pub confinement: Option<Confinement>,
}

/// What holds for a session whatever a repository or an agent's profile would add.
#[derive(Clone)]
pub struct Confinement {
    /// Nothing outside these is granted.
    pub open: Vec<AbsPath>,
    /// Other people's sessions can write these.
    pub shared: Vec<AbsPath>,
}

impl Setting {
    /// The workspace is the current directory until a project's policy is found.
    pub fn of_this_process() -> Result<Self, Error> {
        Self::new(home()?, current_dir()?, std::env::vars_os().collect(), StateDir::locate()?)
    }

    pub fn new(
        spelled_home: AbsPath,
        cwd: AbsPath,
        env: BTreeMap<OsString, OsString>,
        state: StateDir,
    ) -> Result<Self, Error> {
        Ok(Self {
            home: real_path(&spelled_home)?,
            spelled_home,
            workspace: cwd.clone(),
            cwd,
            state,
            env,
            confinement: None,
        })
    }

    /// Where the user's policy and bases are looked for, in order.
    pub fn policy_folders(&self) -> [AbsPath; 2] {
        [self.state.path.clone(), self.home.join(".wingthing")]
    }

    /// A file's name in messages, in a form that editors follow from the current directory.
    pub fn name_of(&self, path: &AbsPath) -> String {
        name_from(&self.cwd, path)
    }

    /// A path as a policy would write it.
    pub fn short(&self, path: &AbsPath) -> String {
        match [(".", &self.workspace), ("~", &self.home)]
            .into_iter()
            .find(|(_, folder)| path.is_within(folder))
        {
            Some((start, folder)) => format!("{start}/{}", path.relative_to(folder).display()),
            None => path.to_string(),
        }
    }

    /// A variable of the launcher's, unless it is empty.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.env.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// A path as a user writes it: from `~`, from `/`, or else from `base`.
    pub fn path(&self, written: &Path, base: &AbsPath) -> Result<AbsPath, String> {
        let bytes = written.as_os_str().as_encoded_bytes();
        if bytes.is_empty() || bytes.contains(&0) {
            return Err("a path is needed here".to_owned());
        }
        match written.strip_prefix("~") {
            Ok(rest) => Ok(self.home.join(rest)),
            Err(_) if bytes[0] == b'~' => {
                Err(format!("{}: only your own ~ is known; write the whole path", written.display()))
            }
            Err(_) => Ok(base.join(written)),
        }
    }

    /// The folder that a variable names, if it is set to an absolute path.
    pub fn folder_in(&self, variable: &str) -> Option<AbsPath> {
        self.variable(variable).and_then(AbsPath::new)
    }

    pub fn has_program(&self, name: &str) -> bool {
        self.search_path().iter().any(|folder| folder.join(name).is_file())
    }

    /// The absolute folders on the launcher's `PATH`.
    pub fn search_path(&self) -> Vec<AbsPath> {
        let folders = self.variable("PATH").into_iter().flat_map(std::env::split_paths);
        folders.filter_map(AbsPath::new).collect()
    }
}

/// As [`Setting::name_of`].
pub fn name_from(cwd: &AbsPath, path: &AbsPath) -> String {
    (if path.is_beneath(cwd) { path.relative_to(cwd) } else { path }).display().to_string()
}

#[cfg(any(test, feature = "faults"))]
impl Setting {
    /// A user who is on no machine.
    pub fn example() -> Self {
        let [home, cwd, state] = ["/home/u", "/home/u/work", "/home/u/.airlock"].map(AbsPath::from_root);
        let state = StateDir { path: state.clone(), unresolved_path: state };
        Self {
            spelled_home: home.clone(),
            home,
            workspace: cwd.clone(),
            cwd,
            state,
            env: BTreeMap::new(),
            confinement: None,
        }
    }
}
