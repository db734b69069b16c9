//! Temporary folders on the host, for the sandboxes whose backend cannot keep temporary files in a private mount.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::sync::atomic::{AtomicU64, Ordering};

use airlock_base::AbsPath;
use sha2::{Digest, Sha256};

use crate::async_io::BlockingDrop;

/// A folder that is removed when this value is dropped. If the daemon is killed first, the next daemon removes it.
pub struct TemporaryFolder(AbsPath);

impl TemporaryFolder {
    pub fn new(path: AbsPath) -> BlockingDrop<Self> {
        BlockingDrop::new(Self(path))
    }

    pub fn path(&self) -> &AbsPath {
        &self.0
    }
}

impl Drop for TemporaryFolder {
    fn drop(&mut self) {
        airlock_base::folder::remove(&self.0);
    }
}

static NEXT_FOLDER_NUMBER: AtomicU64 = AtomicU64::new(0);

/// The location of one daemon's scratch folders. They are outside the state directory because they hold sockets, whose
/// paths must be short.
#[derive(Clone)]
pub struct ScratchSpace {
    folder: AbsPath,
    prefix: String,
}

impl ScratchSpace {
    /// `folder` is hidden from every sandbox, and shared by the user's daemons. This call blocks while it removes what
    /// a killed daemon with the same state directory has left.
    pub fn new(folder: AbsPath, state_dir: &AbsPath) -> Self {
        let space = Self {
            folder,
            prefix: hex::encode(&Sha256::digest(state_dir.as_os_str().as_bytes())[..5]) + "-",
        };
        if let Ok(entries) = space.check_private().and_then(|()| fs::read_dir(&space.folder)) {
            for entry in entries.flatten() {
                if entry.file_name().as_bytes().starts_with(space.prefix.as_bytes()) {
                    airlock_base::folder::remove(&entry.path());
                }
            }
        }
        space
    }

    pub fn create_folder(&self) -> io::Result<BlockingDrop<TemporaryFolder>> {
        let create = |path: &AbsPath| DirBuilder::new().mode(0o700).create(path);
        match create(&self.folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => self.check_private()?,
            result => result?,
        }
        // A daemon whose state directory was replaced may still be ending its sessions while the new daemon
        // runs, so the name includes the pid.
        let name = format!(
            "{}{:x}-{}",
            self.prefix,
            std::process::id(),
            NEXT_FOLDER_NUMBER.fetch_add(1, Ordering::Relaxed)
        );
        let path = AbsPath::from_root(self.folder.canonicalize()?).join(name);
        create(&path).map(|()| TemporaryFolder::new(path))
    }

    fn check_private(&self) -> io::Result<()> {
        let metadata = self.folder.symlink_metadata()?;
        let is_private = metadata.is_dir()
            && metadata.uid() == rustix::process::geteuid().as_raw()
            && metadata.mode() & 0o077 == 0;
        if is_private {
            return Ok(());
        }
        Err(io::Error::other(format!("{} is not a private folder that you own; remove it", self.folder)))
    }
}
