//! A folder that is held open, so that it can be found after it or a folder above it has been renamed.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use airlock_base::AbsPath;
use rustix::fs::{Mode, OFlags};

use crate::platform::this_process;

/// An open folder.
pub struct OpenFolder {
    folder: File,
    id: (u64, u64),
}

impl OpenFolder {
    /// Opens the folder at `path`.
    pub fn open(path: &AbsPath) -> io::Result<Self> {
        let flags = this_process::ONLY_TO_NAME | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = File::from(rustix::fs::open(&**path, flags, Mode::empty())?);
        Ok(Self { id: id_of(&folder.metadata()?), folder })
    }

    /// What the kernel calls the folder now, without asking its file system. That path leads elsewhere if the folder has been
    /// removed or unmounted; [`is_at`](Self::is_at) tells.
    pub fn name(&self) -> Option<AbsPath> {
        this_process::path_of(&self.folder).ok().and_then(AbsPath::new)
    }

    /// Whether `path` leads to this folder.
    pub fn is_at(&self, path: &AbsPath) -> bool {
        path.metadata().is_ok_and(|found| id_of(&found) == self.id)
    }

    /// On Linux, a symlink that leads this process to the folder wherever that is.
    pub(crate) fn link(&self) -> AbsPath {
        AbsPath::from_root(format!("/proc/self/fd/{}", self.folder.as_raw_fd()))
    }
}

fn id_of(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}
