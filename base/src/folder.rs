//! Creates private folders, and removes folders that a sandbox has written.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;

/// How deep closed folders are opened in order to remove them.
const DEEPEST: usize = 64;

const RETRIES: usize = 600;

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Creates a folder, and those above it, for the user alone.
pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// No sandbox may still have the folder.
pub fn remove(folder: &Path) {
    // Removing takes descriptors, and the lack of those may be what has ended the session.
    if !is_settled(folder) {
        let folder = folder.to_owned();
        let retrying = std::thread::Builder::new().spawn(move || {
            for _ in 0..RETRIES {
                std::thread::sleep(RETRY_PAUSE);
                if is_settled(&folder) {
                    return;
                }
            }
            tracing::error!("cannot remove {}: there are too few descriptors", folder.display());
        });
        if let Err(error) = retrying {
            tracing::error!("a session's folder is left for the next daemon to remove: {error}");
        }
    }
}

/// Tries to remove the folder. Returns false if that is worth another try.
fn is_settled(folder: &Path) -> bool {
    let removed = fs::remove_dir_all(folder)
        .or_else(|_| make_accessible_all(folder, DEEPEST).and_then(|()| fs::remove_dir_all(folder)));
    match removed {
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) => {
            return false;
        }
        Err(error) if error.kind() != ErrorKind::NotFound => {
            tracing::error!("cannot remove {}: {error}", folder.display())
        }
        _ => {}
    }
    true
}

pub fn make_accessible(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o700))
}

fn make_accessible_all(folder: &Path, depth: usize) -> io::Result<()> {
    make_accessible(folder)?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if depth > 0 && entry.file_type()?.is_dir() {
            make_accessible_all(&entry.path(), depth - 1)?;
        }
    }
    Ok(())
}
