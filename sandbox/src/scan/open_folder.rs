//! Tracks a folder across renames.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use airlock_base::AbsPath;
use rustix::fs::{Mode, OFlags};

use crate::sys::os::this_process;

/// A folder that is held open, so that it can be found after the folder or one of its ancestors has been renamed.
pub struct OpenFolder {
    handle: File,
    device_and_inode: (u64, u64),
}

impl OpenFolder {
    /// Opens the folder at `path`.
    pub fn open(path: &AbsPath) -> io::Result<Self> {
        let flags = this_process::LOOKUP_ONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let handle = File::from(rustix::fs::open(&**path, flags, Mode::empty())?);
        Ok(Self { device_and_inode: device_and_inode(&handle.metadata()?), handle })
    }

    /// The path that the kernel currently has for the folder. The folder's file system is not accessed.
    ///
    /// If the folder has been removed or unmounted, the path does not lead to it. Check with [`is_at`](Self::is_at).
    pub fn current_path(&self) -> Option<AbsPath> {
        this_process::path_of(&self.handle).ok().and_then(AbsPath::new)
    }

    /// Whether `path` leads to this folder.
    pub fn is_at(&self, path: &AbsPath) -> bool {
        path.metadata().is_ok_and(|metadata| device_and_inode(&metadata) == self.device_and_inode)
    }

    /// The `/proc/self/fd` link that leads to the folder, wherever the folder has moved. Works only on Linux.
    pub(crate) fn proc_fd_path(&self) -> AbsPath {
        AbsPath::from_root(format!("/proc/self/fd/{}", self.handle.as_raw_fd()))
    }
}

fn device_and_inode(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}
