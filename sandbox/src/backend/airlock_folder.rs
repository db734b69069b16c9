//! Fills the folder of Airlock's files for a sandbox: generated files, the `airlock` program and the tool socket.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::{fs, io};

use airlock_base::AbsPath;
use serde::{Deserialize, Serialize};

use crate::plan::builtin_paths::{AIRLOCK_FOLDER, BIN_FOLDER, TOOL_SOCKET};
use crate::plan::{MountKind, Plan};

/// Puts the `bin` folder beside the tool socket back on `PATH`, if it is missing there.
const RESTORE_PATH_SCRIPT: &str = "case :$PATH: in *:\"${AIRLOCK_SOCKET%/*}/bin\":*) ;; \
    *) PATH=${AIRLOCK_SOCKET:+${AIRLOCK_SOCKET%/*}/bin:}$PATH ;; esac\n";

/// What a sandbox needs for `airlock exec` to be available in it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ToolAccess {
    /// The `airlock` program on the host.
    pub program: AbsPath,
    /// The names of the tools. Each becomes a symlink to the program in [`BIN_FOLDER`].
    pub names: Vec<String>,
    /// Whether the sandbox also gets the socket of a container engine. Only the `namespaces` backend provides it.
    pub has_containers: bool,
}

/// The real folder that holds the content of [`AIRLOCK_FOLDER`]. A backend with mounts mounts this folder there. The
/// other backends point the command's variables at this folder.
pub struct AirlockFolder {
    pub path: AbsPath,
}

impl AirlockFolder {
    /// Creates the folder in `scratch`, with the files that the plan generates for it.
    pub fn create(plan: &Plan, scratch: &AbsPath) -> io::Result<Self> {
        let folder = Self { path: scratch.join("airlock") };
        fs::create_dir(&folder.path)?;
        for (path, mount) in plan.mounts.iter().filter(|(path, _)| path.starts_with(AIRLOCK_FOLDER)) {
            if let MountKind::Text(content) = &mount.kind {
                fs::write(folder.real_path(path), content)?;
            }
        }
        Ok(folder)
    }

    /// The real location of `sandbox_path`, which must be in [`AIRLOCK_FOLDER`].
    pub fn real_path(&self, sandbox_path: impl AsRef<Path>) -> AbsPath {
        self.path.join(AbsPath::from_root(sandbox_path).relative_to(&AbsPath::from_root(AIRLOCK_FOLDER)))
    }

    /// Creates the tools' symlinks, and returns the listening tool socket. The caller must put the program itself at
    /// [`program_path`](Self::program_path).
    pub fn install_tools(&self, tools: &ToolAccess) -> io::Result<OwnedFd> {
        let bin_folder = self.real_path(BIN_FOLDER);
        fs::create_dir(&bin_folder)?;
        for name in &tools.names {
            symlink("airlock", bin_folder.join(name))?;
        }
        Ok(UnixListener::bind(self.real_path(TOOL_SOCKET))?.into())
    }

    /// The real location of the `airlock` program that the tools' symlinks point to.
    pub fn program_path(&self) -> AbsPath {
        self.real_path(BIN_FOLDER).join("airlock")
    }

    /// Keeps the tools on the `PATH` of a login shell. Agents run their commands in such a shell, and Debian's profile
    /// resets `PATH`. Bash runs the script in `BASH_ENV` after the profile.
    pub fn keep_tools_on_path(&self, env: &mut Vec<(OsString, OsString)>) -> io::Result<()> {
        let script = self.path.join("path.sh");
        env.insert(0, ("BASH_ENV".into(), script.as_os_str().into()));
        fs::write(script, RESTORE_PATH_SCRIPT)
    }
}
