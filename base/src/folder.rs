//! Creates private folders, and removes folders that a sandbox has written.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;

/// How many levels of inaccessible folders are made accessible so that they can be removed.
const MAX_DEPTH: usize = 64;

const MAX_RETRIES: usize = 600;
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// Creates a folder and its missing ancestors, with mode 0700.
pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Removes a folder and its content, even if a sandbox has made parts of it inaccessible. Failures are logged.
///
/// No running sandbox may have access to the folder. If this process is out of descriptors, which may be the reason
/// that the session ended, a background thread keeps retrying.
pub fn remove(folder: &Path) {
    if try_remove(folder) == Removal::Finished {
        return;
    }
    let folder = folder.to_owned();
    if let Err(error) = std::thread::Builder::new().spawn(move || retry_removal(&folder)) {
        tracing::error!("a session's folder is left for the next daemon to remove: {error}");
    }
}

#[derive(PartialEq, Eq)]
enum Removal {
    /// The folder is gone, or the removal failed in a way that a retry would not fix.
    Finished,
    OutOfDescriptors,
}

fn retry_removal(folder: &Path) {
    for _ in 0..MAX_RETRIES {
        std::thread::sleep(RETRY_INTERVAL);
        if try_remove(folder) == Removal::Finished {
            return;
        }
    }
    tracing::error!("cannot remove {}: there are too few descriptors", folder.display());
}

fn try_remove(folder: &Path) -> Removal {
    if fs::remove_dir_all(folder).is_ok() {
        return Removal::Finished;
    }
    let result = make_tree_accessible(folder, MAX_DEPTH).and_then(|()| fs::remove_dir_all(folder));
    if let Err(error) = result {
        if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) {
            return Removal::OutOfDescriptors;
        }
        if error.kind() != ErrorKind::NotFound {
            tracing::error!("cannot remove {}: {error}", folder.display());
        }
    }
    Removal::Finished
}

/// Sets a folder's mode to 0700, so that its owner can list and change it.
pub fn make_accessible(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o700))
}

fn make_tree_accessible(folder: &Path, remaining_depth: usize) -> io::Result<()> {
    make_accessible(folder)?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if remaining_depth > 0 && entry.file_type()?.is_dir() {
            make_tree_accessible(&entry.path(), remaining_depth - 1)?;
        }
    }
    Ok(())
}
