//! Reads and writes files in folders that a session can write, and in the host's folders. No function here follows a
//! symlink. Symlinks on the host belong to the user, so callers pass a host path through [`resolved`] first.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use airlock_base::AbsPath;
use airlock_base::resolve::resolve;
use airlock_policy::spec::MAX_COPY_BYTES;
use airlock_sandbox::{open_regular_no_symlinks, open_regular_no_symlinks_with, read_at_most};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

/// How long a program that has just emptied a file gets to fill it again.
const REWRITE_WAIT: Duration = Duration::from_millis(100);

/// The metadata that shows, without a read, that a file is unchanged. `None` if the file is absent.
pub type Stamp = Option<FileStamp>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileStamp {
    inode: u64,
    size: u64,
    ctime: i64,
    ctime_nsec: i64,
}

pub fn stamp(path: &AbsPath) -> Stamp {
    path.metadata().ok().map(|metadata| stamp_of(&metadata))
}

fn stamp_of(metadata: &Metadata) -> FileStamp {
    FileStamp {
        inode: metadata.ino(),
        size: metadata.size(),
        ctime: metadata.ctime(),
        ctime_nsec: metadata.ctime_nsec(),
    }
}

/// A file's content and metadata when it was read.
pub struct FileVersion {
    pub bytes: Vec<u8>,
    /// Clamped to the present, because a session can set any modification time.
    pub modified: SystemTime,
    pub mode: u32,
    pub stamp: Stamp,
}

/// `path` with its symlinks resolved.
pub fn resolved(path: &AbsPath) -> io::Result<AbsPath> {
    Ok(resolve(path)?.target)
}

/// `None` if the file is absent.
pub fn open(path: &AbsPath) -> io::Result<Option<File>> {
    match open_regular_no_symlinks(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        opened => opened.map(Some),
    }
}

/// `None` if the file is absent.
pub fn read(path: &AbsPath) -> io::Result<Option<FileVersion>> {
    let Some(file) = open(path)? else { return Ok(None) };
    let metadata = file.metadata()?;
    let modified = metadata.modified()?.min(SystemTime::now());
    Ok(Some(FileVersion {
        bytes: read_at_most(file, MAX_COPY_BYTES)?,
        modified,
        mode: metadata.mode(),
        stamp: Some(stamp_of(&metadata)),
    }))
}

/// Like [`read`], for a file that a program on the host may be rewriting in place.
pub fn read_shared(path: &AbsPath) -> io::Result<Option<FileVersion>> {
    match read(path)? {
        Some(file)
            if file.bytes.is_empty() && file.modified.elapsed().is_ok_and(|age| age < REWRITE_WAIT) =>
        {
            std::thread::sleep(REWRITE_WAIT);
            read(path)
        }
        file => Ok(file),
    }
}

/// Replaces a file atomically, unless it has changed since `old` was read. An existing file keeps its mode, and a new
/// file gets `mode`.
///
/// `modified` is the time of the change. It becomes the file's modification time, which decides the next conflict.
pub fn replace(
    path: &AbsPath,
    old: Option<&FileVersion>,
    bytes: &[u8],
    modified: SystemTime,
    mode: u32,
) -> io::Result<()> {
    let (folder, name) = open_parent(path)?;
    let temporary = format!(".airlock-{}.tmp", hex::encode(airlock_base::random::<8>()?));
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(&folder, &temporary, flags, Mode::RUSR | Mode::WUSR)?);
    let mut write = || {
        file.write_all(bytes)?;
        // An existing file keeps its read and write bits, and takes the owner's execute bit from `mode`.
        let new_mode = match old {
            Some(old) => (old.mode & 0o666) | (mode & 0o100),
            None => mode,
        };
        file.set_permissions(Permissions::from_mode(new_mode))?;
        // Agents detect a change by the modification time, so the new time must differ from the old one.
        let after_old = old.map(|old| old.modified + Duration::from_millis(1));
        file.set_modified(after_old.map_or(modified, |after_old| after_old.max(modified)))?;
        if old.is_some() {
            file.sync_data()?;
        }
        check_unchanged(path, old)?;
        match rustix::fs::renameat(&folder, &temporary, &folder, name) {
            // The file is a mount point, as in many containers. Agents then write it in place too.
            Err(Errno::BUSY) => {
                rustix::fs::unlinkat(&folder, &temporary, AtFlags::empty())?;
                overwrite(path, bytes)
            }
            renamed => Ok(renamed?),
        }
    };
    write().map_err(|error| match rustix::fs::unlinkat(&folder, &temporary, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => error,
        Err(removal_error) => {
            io::Error::new(error.kind(), format!("{error}; {temporary} is left beside it: {removal_error}"))
        }
    })
}

/// Overwrites a file in place. The file is extended first, so that a full disk leaves the old content intact.
fn overwrite(path: &AbsPath, bytes: &[u8]) -> io::Result<()> {
    let file = open_regular_no_symlinks_with(path, OFlags::WRONLY)?;
    let size = file.metadata()?.len();
    let padding = vec![b' '; bytes.len().saturating_sub(size as usize)];
    file.write_all_at(&padding, size).or_else(|error| file.set_len(size).and(Err(error)))?;
    file.write_all_at(bytes, 0)?;
    file.set_len(bytes.len() as u64)?;
    file.sync_data()
}

/// Removes a file, unless it has changed since `old` was read.
pub fn remove(path: &AbsPath, old: &FileVersion) -> io::Result<()> {
    let (folder, name) = open_parent(path)?;
    check_unchanged(path, Some(old))?;
    Ok(rustix::fs::unlinkat(folder, name, AtFlags::empty())?)
}

fn check_unchanged(path: &AbsPath, old: Option<&FileVersion>) -> io::Result<()> {
    if stamp(path) == old.and_then(|old| old.stamp) {
        return Ok(());
    }
    Err(io::Error::new(ErrorKind::WouldBlock, "another program keeps changing it"))
}

/// Runs `merge` again if a file changed while it ran.
pub fn retry_on_conflict<T>(mut merge: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    const RETRIES: usize = 5;
    for _ in 0..RETRIES {
        match merge() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            result => return result,
        }
    }
    merge()
}

/// Writes a file atomically, in a folder that only Airlock writes.
pub fn write_private(path: &AbsPath, bytes: &[u8]) -> io::Result<()> {
    let mut temporary = tempfile::NamedTempFile::new_in(path.parent().ok_or(ErrorKind::IsADirectory)?)?;
    temporary.write_all(bytes)?;
    temporary.persist(path).map(drop).map_err(|failure| failure.error)
}

/// Removes a file, if there is one, in a folder that only Airlock writes.
pub fn remove_private(path: &AbsPath) -> io::Result<()> {
    ignore_not_found(fs::remove_file(path))
}

/// Treats the removal of something that does not exist as a success.
pub fn ignore_not_found(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// Creates the folder `path` beneath `root`, and its missing parents.
pub fn create_folders(root: &AbsPath, path: &Path) -> io::Result<()> {
    let mut current = root.clone();
    for name in path {
        current = current.join(name);
        match create_folder(&current) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

pub fn create_folder(path: &AbsPath) -> io::Result<()> {
    let (folder, name) = open_parent(path)?;
    Ok(rustix::fs::mkdirat(folder, name, Mode::RWXU)?)
}

/// Opens a folder for reading.
pub fn open_folder(path: &AbsPath) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(airlock_sandbox::platform::this_process::open_without_links(path, flags, Mode::empty())?.into())
}

fn open_parent(path: &AbsPath) -> io::Result<(OwnedFd, &std::ffi::OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::IsADirectory)?;
    let flags = airlock_sandbox::platform::this_process::LOOKUP_ONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok((airlock_sandbox::platform::this_process::open_without_links(&parent, flags, Mode::empty())?, name))
}

/// Takes the lock that a session holds while it reads or saves the host's state `folder`. Dropping the file releases
/// the lock.
pub fn lock(folder: &AbsPath) -> io::Result<File> {
    airlock_base::folder::create_private(folder)?;
    let folder = File::open(folder)?;
    folder.lock().map(|()| folder)
}

/// Whether trying again later may work.
pub fn is_temporary(error: &io::Error) -> bool {
    is_full(error)
        || matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::OutOfMemory)
        || matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::IO | Errno::STALE))
}

pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
