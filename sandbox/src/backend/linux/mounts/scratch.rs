//! The one tmpfs that backs all of a sandbox's own files: `/dev`, `/tmp`, blank files and the layers of overlays.

use std::path::Path;
use std::{fs, io};

use airlock_base::AbsPath;

use crate::sys::linux::mount::{self, DetachedMount};

/// Before Linux 6.15 only an attached mount can be the source of a bind mount, so the tmpfs needs a mount point. This
/// folder exists on every host, and the sandbox's own `/dev` later covers it.
const MOUNT_POINT: &str = "/dev/pts";

pub struct ScratchFs {
    folder_count: usize,
}

impl ScratchFs {
    pub fn mount() -> io::Result<Self> {
        DetachedMount::create("tmpfs", &[("mode", "0755")], mount::WRITABLE)?
            .attach(Path::new(MOUNT_POINT))?;
        Ok(Self { folder_count: 0 })
    }

    /// Creates an empty folder in the tmpfs.
    pub fn create_folder(&mut self) -> io::Result<AbsPath> {
        self.folder_count += 1;
        let folder = AbsPath::from_root(MOUNT_POINT).join(self.folder_count.to_string());
        fs::create_dir(&folder)?;
        Ok(folder)
    }
}
