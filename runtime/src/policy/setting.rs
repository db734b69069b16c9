//! Where and by whom a policy is used: all that it is read against.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use airlock_sandbox::AbsPath;

use crate::Error;
use crate::state_dir::{StateDir, current_dir, home, real_path};

pub struct Setting {
    /// Without symlinks.
    pub home: AbsPath,
    /// `$HOME` as the launcher spells it.
    pub spelled_home: AbsPath,
    pub cwd: AbsPath,
    pub workspace: AbsPath,
    pub state: StateDir,
    pub env: BTreeMap<OsString, OsString>,
}

impl Setting {
    pub fn of_this_process() -> Result<Self, Error> {
        let (spelled_home, cwd) = (home()?, current_dir()?);
        Ok(Self {
            home: real_path(&spelled_home)?,
            spelled_home,
            workspace: cwd.clone(),
            cwd,
            state: StateDir::locate()?,
            env: std::env::vars_os().collect(),
        })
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
        self.env.get(OsStr::new(variable)).and_then(AbsPath::new)
    }

    /// The absolute folders on the launcher's `PATH`.
    pub fn search_path(&self) -> Vec<AbsPath> {
        let folders = self.env.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths);
        folders.filter_map(AbsPath::new).collect()
    }
}
