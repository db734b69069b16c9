//! The tmpfs that backs a sandbox's own files: `/dev`, blank files and the layers of overlays. A second one, with a
//! limit on its size, backs the folders that the sandbox can write.

use std::path::Path;
use std::{fs, io};

use airlock_base::AbsPath;

use crate::sys::linux::mount::{self, DetachedMount};

/// Before Linux 6.15 only an attached mount can be the source of a bind mount, so the tmpfs needs a mount point. This
/// folder exists on every host, and the sandbox's own `/dev` later covers it.
const MOUNT_POINT: &str = "/dev/pts";
pub const PRIVATE_FOLDER: &str = "private";
/// An inode takes about 1 KiB of memory that the size limit does not count. One is allowed for each this many bytes.
const BYTES_PER_INODE: u64 = 4096;

pub struct ScratchFs {
    folder_count: usize,
}

impl ScratchFs {
    pub fn mount() -> io::Result<Self> {
        DetachedMount::create("tmpfs", &[("mode", "0755")], mount::WRITABLE)?
            .attach(Path::new(MOUNT_POINT))?;
        Ok(Self { folder_count: 0 })
    }

    pub fn path() -> AbsPath {
        AbsPath::from_root(MOUNT_POINT)
    }

    /// Mounts the tmpfs for the private folders, which holds at most `size` bytes.
    pub fn mount_private(&self, size: Option<u64>) -> io::Result<()> {
        // For tmpfs, 0 means no limit.
        let [bytes, inodes] =
            size.map_or([0, 0], |size| [size, (size / BYTES_PER_INODE).max(1024)]).map(|n| n.to_string());
        let options = [("mode", "0755"), ("size", &bytes), ("nr_inodes", &inodes)];
        let folder = Self::path().join(PRIVATE_FOLDER);
        fs::create_dir(&folder)?;
        DetachedMount::create("tmpfs", &options, mount::WRITABLE)?.attach(&folder).map(drop)
    }

    /// Creates an empty folder that the sandbox will not write.
    pub fn create_folder(&mut self) -> io::Result<AbsPath> {
        self.create_folder_in(&Self::path())
    }

    /// Creates an empty folder that counts against the size limit.
    pub fn create_private_folder(&mut self) -> io::Result<AbsPath> {
        self.create_folder_in(&Self::path().join(PRIVATE_FOLDER))
    }

    fn create_folder_in(&mut self, parent: &AbsPath) -> io::Result<AbsPath> {
        self.folder_count += 1;
        let folder = parent.join(self.folder_count.to_string());
        fs::create_dir(&folder)?;
        Ok(folder)
    }
}
