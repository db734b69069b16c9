//! Reads and writes files in folders that a session can write, and in the host's. No function here follows a symlink:
//! a path of the host's goes through [`resolved`] first, where a symlink is the user's own.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use airlock_base::AbsPath;
use airlock_base::resolve::resolve;
use airlock_policy::spec::LARGEST_COPY;
use airlock_sandbox::platform::this_process;
use airlock_sandbox::{open_exact, open_exact_for, read_at_most};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

/// How long a program that has just emptied a file gets to fill it again.
const WRITE_TIME: Duration = Duration::from_millis(100);

/// What tells, without reading a file, that it has not changed. `None` if it is absent.
pub type Stamp = Option<(u64, u64, i64, i64)>;

pub fn stamp(path: &AbsPath) -> Stamp {
    path.metadata().ok().as_ref().and_then(stamp_of)
}

fn stamp_of(file: &Metadata) -> Stamp {
    Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

/// A file as it was read.
pub struct Version {
    pub bytes: Vec<u8>,
    /// Never in the future, as a session can choose it.
    pub modified: SystemTime,
    pub mode: u32,
    pub stamp: Stamp,
}

pub fn resolved(path: &AbsPath) -> io::Result<AbsPath> {
    Ok(resolve(path)?.target)
}

/// `None` if the file is absent.
pub fn open(path: &AbsPath) -> io::Result<Option<File>> {
    match open_exact(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        opened => opened.map(Some),
    }
}

/// `None` if the file is absent.
pub fn read(path: &AbsPath) -> io::Result<Option<Version>> {
    let Some(file) = open(path)? else { return Ok(None) };
    let found = file.metadata()?;
    let modified = found.modified()?.min(SystemTime::now());
    Ok(Some(Version {
        bytes: read_at_most(file, LARGEST_COPY)?,
        modified,
        mode: found.mode(),
        stamp: stamp_of(&found),
    }))
}

/// Like [`read`], for a file that a program on the host may be rewriting in place.
pub fn read_shared(path: &AbsPath) -> io::Result<Option<Version>> {
    match read(path)? {
        Some(file) if file.bytes.is_empty() && file.modified.elapsed().is_ok_and(|age| age < WRITE_TIME) => {
            std::thread::sleep(WRITE_TIME);
            read(path)
        }
        file => Ok(file),
    }
}

/// Writes a file in one step, unless it is no longer `old`. It keeps its mode, and a new one gets `mode`.
///
/// `modified` is the time of the change. The file gets that time, so that the next conflict is decided by it.
pub fn replace(
    path: &AbsPath,
    old: Option<&Version>,
    bytes: &[u8],
    modified: SystemTime,
    mode: u32,
) -> io::Result<()> {
    let (folder, name) = open_parent(path)?;
    let staged = format!(".airlock-{}.tmp", hex::encode(airlock_base::random::<8>()?));
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(&folder, &staged, flags, Mode::RUSR | Mode::WUSR)?);
    let mut write = || {
        file.write_all(bytes)?;
        file.set_permissions(Permissions::from_mode(
            old.map_or(mode, |old| old.mode & 0o666 | mode & 0o100),
        ))?;
        // Agents notice a change by its time, which must therefore differ from the old one.
        let after_old = old.map(|old| old.modified + Duration::from_millis(1));
        file.set_modified(after_old.map_or(modified, |after_old| after_old.max(modified)))?;
        old.iter().try_for_each(|_| file.sync_data())?;
        check_unchanged(path, old)?;
        match rustix::fs::renameat(&folder, &staged, &folder, name) {
            // The file is a mount point, as in many containers. Agents then write it in place too.
            Err(Errno::BUSY) => {
                rustix::fs::unlinkat(&folder, &staged, AtFlags::empty())?;
                overwrite(path, bytes)
            }
            renamed => Ok(renamed?),
        }
    };
    write().map_err(|error| match rustix::fs::unlinkat(&folder, &staged, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => error,
        Err(also) => io::Error::new(error.kind(), format!("{error}; {staged} is left beside it: {also}")),
    })
}

/// Takes the room that the file needs first, so that a full disk leaves the old content whole.
fn overwrite(path: &AbsPath, bytes: &[u8]) -> io::Result<()> {
    let file = open_exact_for(path, OFlags::WRONLY)?;
    let size = file.metadata()?.len();
    let room = vec![b' '; bytes.len().saturating_sub(size as usize)];
    file.write_all_at(&room, size).or_else(|error| file.set_len(size).and(Err(error)))?;
    file.write_all_at(bytes, 0)?;
    file.set_len(bytes.len() as u64)?;
    file.sync_data()
}

/// Removes a file, unless it is no longer `old`.
pub fn remove(path: &AbsPath, old: &Version) -> io::Result<()> {
    let (folder, name) = open_parent(path)?;
    check_unchanged(path, Some(old))?;
    Ok(rustix::fs::unlinkat(folder, name, AtFlags::empty())?)
}

fn check_unchanged(path: &AbsPath, old: Option<&Version>) -> io::Result<()> {
    if stamp(path) == old.and_then(|old| old.stamp) {
        return Ok(());
    }
    Err(io::Error::new(ErrorKind::WouldBlock, "another program keeps changing it"))
}

/// Runs `merge` again if a file changed while it ran.
pub fn retrying<T>(mut merge: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    const RETRIES: usize = 5;
    for _ in 0..RETRIES {
        match merge() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            result => return result,
        }
    }
    merge()
}

/// Writes a file in one step, in a folder that only Airlock writes.
pub fn write_own(path: &AbsPath, bytes: &[u8]) -> io::Result<()> {
    let mut staged = tempfile::NamedTempFile::new_in(path.parent().ok_or(ErrorKind::IsADirectory)?)?;
    staged.write_all(bytes)?;
    staged.persist(path).map(drop).map_err(|failure| failure.error)
}

/// Removes a file, if there is one, in a folder that only Airlock writes.
pub fn remove_own(path: &AbsPath) -> io::Result<()> {
    absent_is_fine(fs::remove_file(path))
}

/// For the result of a removal.
pub fn absent_is_fine(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Makes the folder `path` beneath `root`, with those on the way.
pub fn make_folders(root: &AbsPath, path: &Path) -> io::Result<()> {
    let mut reached = root.clone();
    for name in path {
        reached = reached.join(name);
        match make_folder(&reached) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

pub fn make_folder(path: &AbsPath) -> io::Result<()> {
    let (folder, name) = open_parent(path)?;
    Ok(rustix::fs::mkdirat(folder, name, Mode::RWXU)?)
}

/// Opens a folder for reading.
pub fn open_folder(path: &AbsPath) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(this_process::open_without_links(path, flags, Mode::empty())?.into())
}

fn open_parent(path: &AbsPath) -> io::Result<(OwnedFd, &std::ffi::OsStr)> {
    let (above, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::IsADirectory)?;
    let flags = this_process::ONLY_TO_NAME | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok((this_process::open_without_links(&above, flags, Mode::empty())?, name))
}

/// Waits until no other session reads or saves the host's state `folder`, and keeps them waiting until it is dropped.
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
