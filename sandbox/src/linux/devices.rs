//! The sandbox's `/dev`: harmless devices, a pty instance of its own, and Airlock's entry points.

use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::{fs, io};

use airlock_base::AbsPath;
use rustix::mount::MountAttrFlags;

use super::filesystem::Step;
use super::mount::{self, Detached};
use super::scratch::blank_file;
use crate::launch::{BIN_FOLDER, OWN_FOLDER, ToolAccess};
use crate::own_devices::{LINKS, NODES};
use crate::relocation::OwnFolder;

/// What is mounted on a hidden file beneath a writable folder.
pub const BLANK_FILE: &str = "/dev/airlock/blank-file";
/// What is mounted on a hidden folder there.
pub const BLANK_FOLDER: &str = "/dev/airlock/blank-folder";

/// Whether a mount here may hold device nodes.
pub fn is_host_device(path: &AbsPath) -> bool {
    path.starts_with("/dev") && !path.starts_with("/dev/shm")
}

/// The folder that becomes `/dev`, while it is being filled.
pub struct Devices {
    pub folder: AbsPath,
}

impl Devices {
    pub fn new(folder: AbsPath) -> io::Result<Self> {
        let devices = Self { folder };
        fs::create_dir_all(devices.staged(BLANK_FOLDER))?;
        blank_file(&devices.staged(BLANK_FILE))?;
        LINKS.iter().try_for_each(|(name, text)| symlink(text, devices.folder.join(name)))?;
        Ok(devices)
    }

    /// Where `path`, which lies in the sandbox's `/dev`, is for now.
    pub fn staged(&self, path: &str) -> AbsPath {
        self.folder.join(AbsPath::from_root(path).relative_to(&AbsPath::from_root("/dev")))
    }

    /// The mounts that go inside `/dev`.
    pub fn nodes(&self) -> io::Result<Vec<Step>> {
        let mut steps = Vec::new();
        for name in NODES {
            blank_file(&self.folder.join(name))?;
            let path = AbsPath::from_root("/dev").join(name);
            steps.push(Step::shown(&path, Detached::copy_of(&path, mount::DEVICE)?));
        }
        fs::create_dir(self.folder.join("pts"))?;
        let attributes = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NOEXEC;
        let ptys = Detached::create("devpts", &[("ptmxmode", "0666"), ("mode", "0620")], attributes)?;
        steps.push(Step::shown(&AbsPath::from_root("/dev/pts"), ptys));
        Ok(steps)
    }

    /// Puts `airlock` and its other names on the sandbox's `PATH`, and makes the socket they talk to.
    pub fn offer_tools(&self, tools: &ToolAccess) -> io::Result<(Step, OwnedFd)> {
        let (socket, place) = OwnFolder(self.staged(OWN_FOLDER)).offer_tools(tools)?;
        blank_file(&place)?;
        let program = Detached::copy_of(&tools.program, mount::READ_ONLY)?;
        Ok((Step::shown(&AbsPath::from_root(BIN_FOLDER).join("airlock"), program), socket))
    }
}
