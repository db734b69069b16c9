//! Builds the sandbox's `/dev`: harmless devices, a separate pty instance, and Airlock's folder.

use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::{fs, io};

use airlock_base::AbsPath;
use rustix::mount::MountAttrFlags;

use super::pending::PendingMount;
use super::stubs::create_blank_file;
use crate::backend::airlock_folder::{AirlockFolder, ToolAccess};
use crate::plan::builtin_paths::{AIRLOCK_FOLDER, BIN_FOLDER, CONTAINER_SOCKET, DEVICE_LINKS, DEVICE_NODES};
use crate::sys::linux::mount::{self, DetachedMount};

/// The file that is mounted on a hidden file beneath a writable folder.
pub const BLANK_FILE: &str = "/dev/airlock/blank-file";
/// The folder that is mounted on a hidden folder beneath a writable folder.
pub const BLANK_FOLDER: &str = "/dev/airlock/blank-folder";

/// The staging folder that is filled, and then mounted at `/dev`.
pub(super) struct DevFolder {
    pub path: AbsPath,
}

impl DevFolder {
    /// Creates the blank file, the blank folder and the standard symlinks in the empty folder at `path`.
    pub fn populate(path: AbsPath) -> io::Result<Self> {
        let dev = Self { path };
        fs::create_dir_all(dev.staged_path(BLANK_FOLDER))?;
        create_blank_file(&dev.staged_path(BLANK_FILE))?;
        for (name, target) in DEVICE_LINKS {
            symlink(target, dev.path.join(name))?;
        }
        Ok(dev)
    }

    /// The location in the staging folder of `sandbox_path`, which must be in `/dev`.
    pub fn staged_path(&self, sandbox_path: &str) -> AbsPath {
        self.path.join(AbsPath::from_root(sandbox_path).relative_to(&AbsPath::from_root("/dev")))
    }

    /// The mounts for the device nodes and for `/dev/pts`.
    pub fn device_mounts(&self) -> io::Result<Vec<PendingMount>> {
        let mut mounts = Vec::new();
        for name in DEVICE_NODES {
            create_blank_file(&self.path.join(name))?;
            let path = AbsPath::from_root("/dev").join(name);
            mounts.push(PendingMount::new(&path, DetachedMount::bind(&path, mount::DEVICE)?));
        }
        fs::create_dir(self.path.join("pts"))?;
        let attributes = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NOEXEC;
        let devpts = DetachedMount::create("devpts", &[("ptmxmode", "0666"), ("mode", "0620")], attributes)?;
        mounts.push(PendingMount::new(&AbsPath::from_root("/dev/pts"), devpts));
        Ok(mounts)
    }

    /// Returns the listener at [`CONTAINER_SOCKET`]. A container that mounts the socket may run as any user.
    pub fn listen_for_containers(&self) -> io::Result<OwnedFd> {
        let path = self.staged_path(CONTAINER_SOCKET);
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o666)).map(|()| listener.into())
    }

    /// Fills [`BIN_FOLDER`]. Returns the mount for the `airlock` program, and the listening tool socket.
    pub fn install_tools(&self, tools: &ToolAccess) -> io::Result<(PendingMount, OwnedFd)> {
        let airlock_folder = AirlockFolder { path: self.staged_path(AIRLOCK_FOLDER) };
        let socket = airlock_folder.install_tools(tools)?;
        create_blank_file(&airlock_folder.program_path())?;
        let program = DetachedMount::bind(&tools.program, mount::READ_ONLY)?;
        Ok((PendingMount::new(&AbsPath::from_root(BIN_FOLDER).join("airlock"), program), socket))
    }
}
