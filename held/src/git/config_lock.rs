//! Replaces a configuration file on the host under git's own lock.

use std::io::{self, ErrorKind};

use airlock_base::AbsPath;

use super::config::has_secret;
use crate::content::{Content, HostFile, Placeholder};

/// Whether the session's git has the lock on a configuration file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConfigLock {
    HeldBySession,
    NotHeld,
}

/// The file that git creates to lock the file at `path`.
pub fn lock_path(path: &AbsPath) -> AbsPath {
    AbsPath::from_root(path.with_added_extension("lock"))
}

/// Replaces the host's configuration under git's lock. Returns `false` if another git has the lock, or has changed the
/// file from `expected`.
pub fn replace_config(
    host: &HostFile,
    expected: Option<&Content>,
    new: &Content,
    lock: ConfigLock,
) -> io::Result<bool> {
    // Sessions have a copy mounted on a configuration that contains a secret. Replacing the file would remove that
    // mount.
    let write = || if has_secret(expected) { host.overwrite(new) } else { host.replace(new) };
    if lock == ConfigLock::HeldBySession {
        return write().map(|()| true);
    }
    // The folder stays open, because it can be renamed before the lock is removed.
    let lock_file = host.with_added_extension("lock")?;
    match lock_file.create_placeholder(Placeholder::EmptyFile) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
        result => result?,
    }
    let replaced = host
        .state()
        .and_then(|state| if state.content() == expected { write().map(|()| true) } else { Ok(false) });
    lock_file.remove().and(replaced)
}
