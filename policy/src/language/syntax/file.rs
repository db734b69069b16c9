//! Reads a configuration file, up to a size limit.

use std::fs::File;
use std::io::{self, Read};

use airlock_base::AbsPath;
use airlock_sandbox::open_regular;

/// The size of the largest file that is parsed.
pub const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read the file: it is not a regular file; check the path")]
    NotRegular,
    #[error("cannot read the file: {0}; check the path")]
    Io(#[from] io::Error),
}

/// Reads a file that a sandbox may have created. Only a regular file is opened, so a FIFO cannot block the caller.
pub fn read_regular_file(path: &AbsPath) -> Result<Vec<u8>, ReadError> {
    match open_regular(path) {
        Some(file) => read_limited(file),
        None if path.metadata()?.is_file() => Err(ReadError::Io(io::ErrorKind::PermissionDenied.into())),
        None => Err(ReadError::NotRegular),
    }
}

/// Reads a file that the user named, which may be a pipe.
pub fn read_file_or_pipe(path: &AbsPath) -> Result<Vec<u8>, ReadError> {
    read_limited(File::open(path)?)
}

/// Reads one byte more than the limit, so that the parser can report an oversized file.
fn read_limited(file: File) -> Result<Vec<u8>, ReadError> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
