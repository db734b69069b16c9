//! An overlay's files in the scratch tmpfs. The sandbox's first process creates them, and a child of the helper changes
//! them while the sandbox runs.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;

use airlock_base::{AbsPath, is_absent};
use rustix::fs::{CWD, FileType, Mode, mknodat};

/// A symlink to the overlay's mount point.
pub const MOUNT_POINT_LINK: &str = "mount-point";
/// The layer with the whiteouts and the copies.
pub const MASK: &str = "mask";
/// The layer with the mount points that the host's folder lacks, or the whole of a folder that is rebuilt.
pub const STUBS: &str = "stubs";
/// Mount points of the overlay: of the read-only one, and of the one that adds the private layer. An overlay caches the
/// lookups in the one beneath it, so they are refreshed in the reverse order.
pub const MOUNTS: [&str; 2] = ["read-only", "layered"];

/// A folder that is one layer of an overlay.
pub struct LayerFolder<'a> {
    pub path: &'a AbsPath,
    pub mount_point: &'a AbsPath,
}

impl LayerFolder<'_> {
    /// Where the layer stores what the sandbox sees at `path`.
    pub fn locate(&self, path: &AbsPath) -> AbsPath {
        self.path.join(path.relative_to(self.mount_point))
    }

    /// Creates the folders above `path`. An overlay shows the mode that a folder has in its topmost layer, so each gets
    /// the mode of the host's folder if `is_shown` says so.
    pub fn create_ancestors(
        &self,
        path: &AbsPath,
        mut is_shown: impl FnMut(&AbsPath) -> io::Result<bool>,
    ) -> io::Result<()> {
        let above = path.self_and_ancestors().skip(1);
        let ancestors: Vec<AbsPath> =
            above.take_while(|folder| folder.is_beneath(self.mount_point)).collect();
        for ancestor in ancestors.iter().rev() {
            match fs::create_dir(self.locate(ancestor)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                result => result?,
            }
            if is_shown(ancestor)? {
                copy_mode(ancestor, &self.locate(ancestor))?;
            }
        }
        Ok(())
    }

    /// Moves the folders above `path` that have no entry left into `discarded`. Each would cover whatever the host puts
    /// in its place. If it were removed, a process that has the overlay's folder open could no longer list that.
    pub fn discard_empty_ancestors(&self, path: &AbsPath, discarded: &AbsPath) -> io::Result<()> {
        let above =
            path.self_and_ancestors().skip(1).take_while(|folder| folder.is_beneath(self.mount_point));
        for folder in above.map(|folder| self.locate(&folder)) {
            if folder.read_dir()?.next().is_some() {
                break;
            }
            fs::rename(folder, discarded.join(hex::encode(airlock_base::random::<8>()?)))?;
        }
        Ok(())
    }
}

/// Creates a whiteout, or a file with `copy` as its content.
pub fn create_entry(path: &AbsPath, copy: Option<&[u8]>) -> io::Result<()> {
    match copy {
        Some(copy) => File::options().write(true).create_new(true).mode(0o644).open(path)?.write_all(copy),
        // A whiteout is a character device with the device number 0.
        None => Ok(mknodat(CWD, &**path, FileType::CharacterDevice, Mode::empty(), 0)?),
    }
}

pub fn copy_mode(from: &AbsPath, to: &AbsPath) -> io::Result<()> {
    match fs::symlink_metadata(from) {
        // The host has removed the folder since it was searched.
        Err(error) if is_absent(&error) => Ok(()),
        metadata => fs::set_permissions(to, metadata?.permissions()),
    }
}
