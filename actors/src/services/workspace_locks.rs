//! The lock files through which the write brokers of one workspace take turns.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Weak};

use airlock_base::AbsPath;
use airlock_sandbox::platform::this_process::anonymous_file;
use parking_lot::Mutex;

/// One file for each workspace that has a broker. Without it, two sessions could together do what neither may alone:
/// one creates a file while the other moves the file's folder to a held name.
#[derive(Clone, Default)]
pub struct WorkspaceLocks(Arc<Mutex<BTreeMap<AbsPath, Weak<OwnedFd>>>>);

impl WorkspaceLocks {
    /// The file stays the workspace's for as long as any clone of the result exists.
    pub fn get(&self, workspace: &AbsPath) -> io::Result<Arc<OwnedFd>> {
        let mut files = self.0.lock();
        if let Some(file) = files.get(workspace).and_then(Weak::upgrade) {
            return Ok(file);
        }
        files.retain(|_, file| file.strong_count() > 0);
        let file = Arc::new(anonymous_file()?);
        files.insert(workspace.clone(), Arc::downgrade(&file));
        Ok(file)
    }
}

/// Keeps every broker from moving a folder with held files until the result is dropped. This blocks while a broker
/// has the exclusive lock, and that broker may be waiting for its actor.
pub fn lock_shared(lock_file: &OwnedFd) -> io::Result<File> {
    let file = reopen(lock_file)?;
    file.lock_shared().map(|()| file)
}

/// Keeps every broker from serving a call until the result is dropped. This blocks.
pub fn lock_exclusively(lock_file: &OwnedFd) -> io::Result<File> {
    let file = reopen(lock_file)?;
    file.lock().map(|()| file)
}

/// A lock belongs to an open file, so each holder opens the file again. Only Linux has brokers.
fn reopen(lock_file: &OwnedFd) -> io::Result<File> {
    File::open(format!("/proc/self/fd/{}", lock_file.as_raw_fd()))
}
