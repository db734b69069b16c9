//! The sandbox's `/dev`: harmless devices, a pty instance of its own, and Airlock's entry points.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use rustix::mount::MountAttrFlags;

use super::filesystem::Step;
use super::mount::{self, Detached};
use super::scratch::blank_file;
use crate::AbsPath;
use crate::launch::{BIN_FOLDER, TOOL_SOCKET, ToolAccess};
use crate::own_devices::{LINKS, NODES};

/// What is mounted on a hidden file beneath a writable folder.
pub const BLANK_FILE: &str = "/dev/airlock/blank-file";
/// What is mounted on a hidden folder there.
pub const BLANK_FOLDER: &str = "/dev/airlock/blank-folder";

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
        self.folder.join(AbsPath::at(path).relative_to(&AbsPath::at("/dev")))
    }

    /// The mounts that go inside `/dev`.
    pub fn nodes(&self) -> io::Result<Vec<Step>> {
        let mut steps = Vec::new();
        for name in NODES {
            blank_file(&self.folder.join(name))?;
            let path = AbsPath::at("/dev").join(name);
            steps.push(Step::shown(&path, Detached::copy_of(&path, mount::DEVICE)?));
        }
        fs::create_dir(self.folder.join("pts"))?;
        let attributes = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NOEXEC;
        let ptys = Detached::create("devpts", &[("ptmxmode", "0666"), ("mode", "0620")], attributes)?;
        steps.push(Step::shown(&AbsPath::at("/dev/pts"), ptys));
        Ok(steps)
    }

    /// Puts `airlock` and its other names on the sandbox's `PATH`, and makes the socket they talk to.
    pub fn offer_tools(&self, tools: &ToolAccess) -> io::Result<(Step, OwnedFd)> {
        let bin = self.staged(BIN_FOLDER);
        fs::create_dir(&bin)?;
        blank_file(&bin.join("airlock"))?;
        tools.names.iter().try_for_each(|name| symlink("airlock", bin.join(name)))?;
        let program = Detached::copy_of(&tools.program, mount::READ_ONLY)?;
        let socket = UnixListener::bind(self.staged(TOOL_SOCKET))?;
        Ok((Step::shown(&AbsPath::at(BIN_FOLDER).join("airlock"), program), socket.into()))
    }
}
