//! Reads and changes single entries of a layer.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use airlock_base::{AbsPath, is_absent};

/// A folder with this attribute hides the entries that the lower layers have in it.
pub const OPAQUE_ATTRIBUTE: &str = "user.overlay.opaque";
/// Marks a folder of a layer that the host has too. The prefix keeps it from sessions, and from being copied up.
pub const ON_HOST_ATTRIBUTE: &str = "user.overlay.airlock-on-host";
const OWNER_ACCESS: u32 = 0o700;

/// The metadata of the entry at `path` itself, or `None` if there is no such entry.
pub fn status(path: &Path) -> io::Result<Option<Metadata>> {
    match path.symlink_metadata() {
        Err(error) if is_absent(&error) => Ok(None),
        result => result.map(Some),
    }
}

/// The entries of `folder`, which need not exist.
pub fn children(folder: &AbsPath) -> io::Result<Vec<AbsPath>> {
    match folder.read_dir() {
        Err(error) if is_absent(&error) => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(folder.join(entry?.file_name()))).collect(),
    }
}

/// Whether `folder` of an upper layer covers the folders beneath it.
pub fn is_opaque(folder: impl AsFd) -> bool {
    let mut value = [0; 1];
    rustix::fs::fgetxattr(folder, OPAQUE_ATTRIBUTE, &mut value).is_ok() && value == *b"y"
}

/// Lets the owner list and change a folder. Go, for example, makes the folders of its cache read-only.
pub fn open_to_owner(folder: &Path, metadata: &Metadata) -> io::Result<()> {
    let mode = metadata.permissions().mode();
    if mode & OWNER_ACCESS == OWNER_ACCESS {
        return Ok(());
    }
    fs::set_permissions(folder, Permissions::from_mode(mode | OWNER_ACCESS))
}

/// Removes the entry at `path` with everything in it. No running sandbox may be able to change that entry.
pub fn remove(path: &Path) -> io::Result<()> {
    match status(path)? {
        Some(metadata) if metadata.is_dir() => airlock_base::folder::remove(path),
        Some(_) => fs::remove_file(path)?,
        None => {}
    }
    match status(path)? {
        Some(_) => Err(io::Error::other(format!("cannot remove {}", path.display()))),
        None => Ok(()),
    }
}
