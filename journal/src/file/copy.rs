//! Copies a file's contents with as little space as the file system allows.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use rustix::io::Errno;

/// Makes `to` share the blocks of `from`. Fails unless both are on one file system that can do so.
pub fn reflink(from: &File, to: &File) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    return Ok(rustix::fs::ioctl_ficlone(to, from)?);
    #[cfg(not(target_os = "linux"))]
    return Err(io::Error::new(io::ErrorKind::Unsupported, format!("cannot clone {from:?} to {to:?}")));
}

/// Gives the empty file `to` the contents of `from`. A hole stays a hole.
pub fn copy_contents(mut from: &File, mut to: &File) -> io::Result<()> {
    if reflink(from, to).is_ok() {
        return Ok(());
    }
    let length = from.metadata()?.len();
    let mut position = 0;
    while position < length {
        let start = match rustix::fs::seek(from, rustix::fs::SeekFrom::Data(position)) {
            Err(Errno::NXIO) => break,
            result => result?,
        };
        position = rustix::fs::seek(from, rustix::fs::SeekFrom::Hole(start))?;
        from.seek(SeekFrom::Start(start))?;
        to.seek(SeekFrom::Start(start))?;
        io::copy(&mut from.take(position - start), &mut to)?;
    }
    to.set_len(length)
}
