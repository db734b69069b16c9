//! Opens files in folders that a sandbox can write, where any name may be a named pipe or a symlink.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

const CAREFULLY: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// Opens a regular file, without hanging on a named pipe put in its place.
pub fn open_regular(path: &Path) -> Option<File> {
    regular(rustix::fs::open(path, CAREFULLY, Mode::empty()).ok()?.into()).ok()
}

/// Opens a regular file for reading, and refuses any symlink on the way to it.
pub fn open_exact(path: &Path) -> io::Result<File> {
    open_exact_for(path, OFlags::RDONLY)
}

/// The same with other flags.
pub fn open_exact_for(path: &Path, flags: OFlags) -> io::Result<File> {
    let mode = if flags.contains(OFlags::CREATE) { Mode::from_raw_mode(0o666) } else { Mode::empty() };
    regular(crate::platform::this_process::open_without_links(path, flags | CAREFULLY, mode)?.into())
}

/// All of `file`, or an error if that is more than `limit` bytes.
pub fn read_at_most(file: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::new(ErrorKind::FileTooLarge, format!("it is over {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

fn regular(file: File) -> io::Result<File> {
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}
