//! Opens an entry of a folder, even if a session has taken away the owner's permissions.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;

use rustix::fs::{self, Dir, Mode, OFlags, RawMode};
use rustix::io::Errno;

use super::status::{FileId, Status};

#[cfg(target_os = "linux")]
const LOOKUP_ONLY: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const LOOKUP_ONLY: OFlags = OFlags::RDONLY;

/// A name in an open folder. With an empty name, the place is the open file itself.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// The folder.
    pub folder: BorrowedFd<'a>,
    /// One path component.
    pub name: &'a OsStr,
}

impl<'a> Place<'a> {
    /// The place that stands for the open `file`.
    pub fn of(file: &'a impl AsFd) -> Self {
        Self { folder: file.as_fd(), name: OsStr::new("") }
    }

    /// The status of the entry, or `None` if it is absent.
    pub fn status(self) -> io::Result<Option<Status>> {
        Status::at(self.folder, self.name)
    }

    /// A descriptor that refers to the entry, and needs no permission on the entry.
    pub fn open_path(self) -> io::Result<OwnedFd> {
        if self.name.is_empty() {
            return self.folder.try_clone_to_owned();
        }
        Ok(fs::openat(
            self.folder,
            self.name,
            LOOKUP_ONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )?)
    }

    /// Opens the regular file `id`. Fails if another file has taken its place.
    pub fn open(self, id: FileId, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = match fs::openat(self.folder, self.name, flags | OFlags::NOFOLLOW, Mode::empty()) {
            Err(error) if error == Errno::ACCESS || self.name.is_empty() => {
                let file = self.open_path()?;
                with_owner_access(&file, || Ok(fs::open(path_to(&file), flags, Mode::empty())?))?
            }
            result => result?,
        };
        // The creation time is not compared, because overlayfs changes it when a file is first opened for writing.
        if Status::of(&file)?.id.inode != id.inode {
            return Err(io::Error::new(ErrorKind::NotFound, "another file has just taken its place"));
        }
        Ok(file.into())
    }

    /// The target of the symlink.
    pub fn read_link(self) -> io::Result<Vec<u8>> {
        Ok(fs::readlinkat(self.folder, self.name, Vec::new())?.into_bytes())
    }

    /// Sets the mode of the entry, which must not be a symlink.
    pub fn set_mode(self, mode: u32) -> io::Result<()> {
        set_mode(self.open_path()?, mode)
    }

    /// The names in the folder at this place, each with its inode number and whether it may be a folder.
    pub fn list(self) -> io::Result<Vec<(OsString, u64, bool)>> {
        let folder = self.open_path()?;
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let listing = with_owner_access(&folder, || Ok(fs::openat(&folder, ".", flags, Mode::empty())?))?;
        let mut names = Vec::new();
        for entry in Dir::new(listing)? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if !matches!(name, b"." | b"..") {
                let may_be_folder =
                    matches!(entry.file_type(), fs::FileType::Directory | fs::FileType::Unknown);
                names.push((OsString::from_vec(name.to_vec()), entry.ino(), may_be_folder));
            }
        }
        Ok(names)
    }
}

/// Runs `operation`. If that is denied, runs it again while the owner has every permission on `file`.
pub fn with_owner_access<T>(file: impl AsFd, operation: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let denial = match operation() {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::ACCESS) => error,
        result => return result,
    };
    let status = Status::of(&file)?;
    let permissions = if status.is_folder() { 0o700 } else { 0o600 };
    if status.mode & permissions == permissions || set_mode(&file, status.mode | permissions).is_err() {
        return Err(denial);
    }
    let result = operation();
    set_mode(&file, status.mode).and(result)
}

/// Unlike `fchmod`, this also works for a descriptor from [`Place::open_path`].
fn set_mode(file: impl AsFd, mode: u32) -> io::Result<()> {
    Ok(fs::chmod(path_to(&file), Mode::from_raw_mode(mode as RawMode))?)
}

fn path_to(file: &impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}
