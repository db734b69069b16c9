//! Opens files in folders that a sandbox can write, where any entry may be a named pipe or a symlink.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use crate::sys::os::this_process::open_without_links;

/// With these flags, opening a named pipe does not block, and opening a terminal has no side effect.
const SAFE_OPEN_FLAGS: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// Opens a regular file for reading. Returns `None` on any error, and never blocks on a named pipe.
pub fn open_regular(path: &Path) -> Option<File> {
    let fd = rustix::fs::open(path, SAFE_OPEN_FLAGS, Mode::empty()).ok()?;
    require_regular(fd.into()).ok()
}

/// Opens a regular file for reading, and fails if any component of `path` is a symlink.
pub fn open_regular_no_symlinks(path: &Path) -> io::Result<File> {
    open_regular_no_symlinks_with(path, OFlags::RDONLY)
}

/// Opens a regular file with `flags`, and fails if any component of `path` is a symlink.
pub fn open_regular_no_symlinks_with(path: &Path, flags: OFlags) -> io::Result<File> {
    let mode = if flags.contains(OFlags::CREATE) { Mode::from_raw_mode(0o666) } else { Mode::empty() };
    require_regular(open_without_links(path, flags | SAFE_OPEN_FLAGS, mode)?.into())
}

/// Reads all of `file`, and fails if there are more than `limit` bytes.
pub fn read_at_most(file: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::new(ErrorKind::FileTooLarge, format!("it is over {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

fn require_regular(file: File) -> io::Result<File> {
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}
