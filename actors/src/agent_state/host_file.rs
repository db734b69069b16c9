//! Reads and writes the files on either side of a stand-in.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::Duration;

use airlock_sandbox::platform::this_process;
use airlock_sandbox::{AbsPath, open_exact, open_exact_for, read_at_most, resolve};
use rustix::fs::{Mode, OFlags};

/// The most that is held in memory of one file.
const LARGEST: u64 = 64 << 20;
const LOCK_TRIES: usize = 500;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

/// What tells, without reading a file, that it has not changed.
pub type Stamp = Option<(u64, u64, i64, i64)>;

pub fn stamp(path: &AbsPath) -> Stamp {
    path.metadata().ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

/// A file in a stand-in, where a symlink is the agent's and is never followed. `None` if it is absent.
pub fn read_inside(path: &AbsPath) -> io::Result<Option<Vec<u8>>> {
    match open_exact(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => read_at_most(opened?, LARGEST).map(Some),
    }
}

/// A file of the host's, where a symlink is the user's. `None` if it is absent.
pub fn read_outside(path: &AbsPath) -> io::Result<Option<Vec<u8>>> {
    read_inside(&resolve(path)?.target)
}

/// Replaces the entry at `path` in one step. A file keeps its mode, and a new one is the user's alone.
pub fn replace(path: &AbsPath, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
    let mut staged = tempfile::Builder::new().prefix(".airlock-").suffix(".tmp").tempfile_in(folder)?;
    if let Some(old) = fs::symlink_metadata(path).ok().filter(|old| old.is_file()) {
        staged.as_file().set_permissions(Permissions::from_mode(old.mode() & 0o666))?;
    }
    staged.write_all(content)?;
    staged.persist(path).map(drop).map_err(|failure| failure.error)
}

/// Replaces a file of the host's where it really is, and leaves a symlink to it in place.
pub fn write_outside(path: &AbsPath, content: &[u8]) -> io::Result<()> {
    let target = resolve(path)?.target;
    replace(&target, content)?;
    open_exact(&target)?.sync_all()
}

/// Makes a folder, with no symlink on the way.
pub fn make_folder(path: &AbsPath) -> io::Result<()> {
    let (above, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::AlreadyExists)?;
    let flags = this_process::ONLY_TO_NAME | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let above = this_process::open_without_links(&above, flags, Mode::empty())?;
    Ok(rustix::fs::mkdirat(above, name, Mode::RWXU)?)
}

/// Makes a new file, with no symlink on the way.
pub fn create(path: &AbsPath) -> io::Result<File> {
    open_exact_for(path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)
}

/// Keeps other sessions from carrying their changes back at the same time, until it is dropped.
pub fn lock(folder: &AbsPath) -> io::Result<File> {
    let folder = File::open(folder)?;
    for _ in 0..LOCK_TRIES {
        match folder.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
            locked => return Ok(locked.map(|()| folder)?),
        }
    }
    Err(io::Error::new(ErrorKind::TimedOut, "another process keeps the folder locked"))
}
