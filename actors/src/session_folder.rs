//! Folders in the state directory that last as long as their session, such as its tools' state.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use airlock_sandbox::AbsPath;
use rustix::io::Errno;

use crate::blocking::BlockingDrop;
use crate::supervision::{Node, Reason, Role, Worker};

pub const TOOL_STATES: &str = "tool-state";
/// How deep closed folders are opened in order to remove them.
const DEEPEST: usize = 64;
const RETRIES: usize = 600;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A folder that is removed when this is dropped. If the daemon ends first, the next one removes it.
pub struct Owned(pub AbsPath);

impl Drop for Owned {
    fn drop(&mut self) {
        remove(&self.0);
    }
}

/// The actor that owns the state of a session's tools. The folder is made when a tool first needs it.
pub struct ToolState(pub BlockingDrop<Owned>);

impl Worker for ToolState {
    type Message = ();
    const ROLE: Role = Role::ToolState;

    async fn finish(self, _: &Node, _: &Reason) {
        self.0.finish(|_| ()).await;
    }
}

/// Creates a folder, and those above it, for the user alone.
pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Removes what a daemon that was killed has left.
pub fn remove_leftovers(state_dir: &Path) {
    let listed = fs::read_dir(state_dir.join(TOOL_STATES)).into_iter().flatten().flatten();
    listed.for_each(|entry| remove(&entry.path()));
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
            crate::daemon_log::write(format_args!(
                "cannot remove {}: there are too few descriptors",
                folder.display()
            ));
        });
        if let Err(error) = retrying {
            crate::daemon_log::write(format_args!(
                "a session's folder is left for the next daemon to remove: {error}"
            ));
        }
    }
}

/// Tries to remove the folder. Returns false if that is worth another try.
fn is_settled(folder: &Path) -> bool {
    let removed = fs::remove_dir_all(folder)
        .or_else(|_| open_up_all(folder, DEEPEST).and_then(|()| fs::remove_dir_all(folder)));
    match removed {
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) => {
            return false;
        }
        Err(error) if error.kind() != ErrorKind::NotFound => {
            crate::daemon_log::write(format_args!("cannot remove {}: {error}", folder.display()))
        }
        _ => {}
    }
    true
}

pub fn open_up(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o700))
}

fn open_up_all(folder: &Path, depth: usize) -> io::Result<()> {
    open_up(folder)?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if depth > 0 && entry.file_type()?.is_dir() {
            open_up_all(&entry.path(), depth - 1)?;
        }
    }
    Ok(())
}
