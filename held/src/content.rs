//! The contents of a held file, and the file's place on the host.
//!
//! A session can write the folders around a held file, so no symlink is followed on the way to it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use airlock_base::AbsPath;
use airlock_journal::file::{FileId, Place, Status};
use airlock_sandbox::placeholder::{self, is_placeholder};
use airlock_sandbox::platform::this_process::{LOOKUP_ONLY, open_without_links};
use airlock_sandbox::{TEMPORARY_PREFIX, read_at_most};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RawMode};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

/// The largest file that can be held. It is read into memory to be compared and shown.
pub const MAX_SIZE: u64 = 64 << 20;

const READ_FLAGS: OFlags =
    OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);
const CREATE_FLAGS: OFlags = OFlags::WRONLY.union(OFlags::CREATE).union(OFlags::EXCL).union(OFlags::CLOEXEC);

/// The type of a held file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ContentKind {
    /// A regular file with these permission bits.
    File(u32),
    /// A symlink.
    Symlink,
}

/// One state of a held file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Content {
    /// The file's type and mode.
    pub kind: ContentKind,
    /// The file's bytes, or the symlink's target.
    pub bytes: Vec<u8>,
}

impl Content {
    /// Reads the regular file `file`.
    pub(crate) fn read(file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if metadata.len() > MAX_SIZE {
            let cause = format!("it is over {} MiB, the limit for a held file", MAX_SIZE >> 20);
            return Err(io::Error::new(ErrorKind::FileTooLarge, cause));
        }
        Ok(Self { kind: ContentKind::File(metadata.mode() & 0o777), bytes: read_at_most(file, MAX_SIZE)? })
    }

    pub(crate) fn with_bytes(&self, bytes: Vec<u8>) -> Self {
        Self { kind: self.kind, bytes }
    }

    /// The mode that git records for such a file.
    pub(crate) fn git_mode(&self) -> u16 {
        match self.kind {
            ContentKind::File(mode) if mode & 0o100 != 0 => 0o100_755,
            ContentKind::File(_) => 0o100_644,
            ContentKind::Symlink => 0o120_000,
        }
    }

    /// Identifies the bytes, and as much of the mode as git records.
    pub(crate) fn digest(&self) -> String {
        hex::encode(
            Sha256::new().chain_update(self.git_mode().to_be_bytes()).chain_update(&self.bytes).finalize(),
        )
    }
}

/// The types of placeholder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placeholder {
    /// An empty file. A listing of the folder in the sandbox then gives the right type for the mounted version.
    EmptyFile,
    /// An empty file that git cannot read. It is for an untracked path that a `.gitignore` file makes git list.
    UnreadableFile,
    /// A socket, which git refuses to add. It is for a path that git tracks, and that no exclude rule can hide.
    Socket,
}

/// What the host has at the path of a held file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HostState {
    Absent,
    Placeholder(Placeholder),
    Present(Content),
    /// A folder, a named pipe or the like, or a symlink in place of a folder above the path.
    Other,
}

impl HostState {
    /// Reads the state of `path`.
    pub fn at(path: &AbsPath) -> io::Result<Self> {
        match HostFile::open(path) {
            Ok(file) => file.state(),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::Absent),
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::LOOP | Errno::NOTDIR)) => {
                Ok(Self::Other)
            }
            Err(error) => Err(error),
        }
    }

    pub fn content(&self) -> Option<&Content> {
        if let Self::Present(content) = self { Some(content) } else { None }
    }
}

/// Puts a regular file with `bytes` at `path`, and creates its folders. No symlink is followed.
pub fn replace_file(path: &AbsPath, bytes: &[u8]) -> io::Result<()> {
    HostFile::open_creating_folders(path)?
        .replace(&Content { kind: ContentKind::File(0o644), bytes: bytes.to_vec() })
}

/// Identifies a name in a folder, wherever the folder is moved.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryId {
    folder: FileId,
    name: OsString,
}

/// A name in an open folder.
pub struct HostFile {
    folder: OwnedFd,
    name: OsString,
}

impl HostFile {
    /// Opens the folder of `path`.
    pub fn open(path: &AbsPath) -> io::Result<Self> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::IsADirectory)?;
        let flags = LOOKUP_ONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self { folder: open_without_links(&folder, flags, Mode::empty())?, name: name.to_owned() })
    }

    /// Like [`Self::open`], but creates the missing folders.
    pub fn open_creating_folders(path: &AbsPath) -> io::Result<Self> {
        match (Self::open(path), path.parent()) {
            (Err(error), Some(parent)) if error.kind() == ErrorKind::NotFound => {
                let Self { folder, name } = Self::open_creating_folders(&parent)?;
                fs::mkdirat(folder, name, Mode::from_raw_mode(0o755))?;
                Self::open(path)
            }
            (result, _) => result,
        }
    }

    /// The file in the same folder whose name has `extension` added.
    pub fn with_added_extension(&self, extension: &str) -> io::Result<Self> {
        let name = Path::new(&self.name).with_added_extension(extension).into_os_string();
        Ok(Self { folder: self.folder.try_clone()?, name })
    }

    /// A descriptor that refers to the file, but cannot read or write it.
    pub fn open_path(&self) -> io::Result<OwnedFd> {
        Place { folder: self.folder.as_fd(), name: &self.name }.open_path()
    }

    pub fn id(&self) -> io::Result<EntryId> {
        Ok(EntryId { folder: Status::of(&self.folder)?.id, name: self.name.clone() })
    }

    pub fn state(&self) -> io::Result<HostState> {
        let stat = match fs::statat(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(HostState::Absent),
            result => result?,
        };
        Ok(match FileType::from_raw_mode(stat.st_mode) {
            FileType::Socket if is_placeholder(&stat) => HostState::Placeholder(Placeholder::Socket),
            _ if is_placeholder(&stat) && stat.st_mode & 0o400 == 0 => {
                HostState::Placeholder(Placeholder::UnreadableFile)
            }
            _ if is_placeholder(&stat) => HostState::Placeholder(Placeholder::EmptyFile),
            FileType::RegularFile => HostState::Present(Content::read(
                fs::openat(&self.folder, &self.name, READ_FLAGS, Mode::empty())?.into(),
            )?),
            FileType::Symlink => {
                let bytes = fs::readlinkat(&self.folder, &self.name, Vec::new())?.into_bytes();
                HostState::Present(Content { kind: ContentKind::Symlink, bytes })
            }
            _ => HostState::Other,
        })
    }

    /// Creates the file, which must not exist yet.
    pub fn create(&self, content: &Content) -> io::Result<()> {
        create(&self.folder, &self.name, content)
    }

    /// Replaces the file atomically. The new file is one that no session has ever had open.
    pub fn replace(&self, content: &Content) -> io::Result<()> {
        self.replace_with(|name| create(&self.folder, name, content))
    }

    /// Overwrites the regular file in place, so that a mount on it stays. A session may have the file open, so this is
    /// only for a harmless file. A file that is absent or has another name too is replaced instead.
    pub fn overwrite(&self, content: &Content) -> io::Result<()> {
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut file = match fs::openat(&self.folder, &self.name, flags, Mode::empty()) {
            Err(Errno::NOENT | Errno::ACCESS) => return self.replace(content),
            result => File::from(result?),
        };
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.nlink() != 1 {
            return self.replace(content);
        }
        file.write_all(&content.bytes)?;
        file.set_len(content.bytes.len() as u64)
    }

    /// Creates a placeholder, where nothing exists yet.
    pub fn create_placeholder(&self, placeholder: Placeholder) -> io::Result<()> {
        create_placeholder(&self.folder, &self.name, placeholder)
    }

    /// Sessions see the new placeholder until their versions are mounted on it.
    pub fn replace_placeholder(&self, placeholder: Placeholder) -> io::Result<()> {
        self.replace_with(|name| create_placeholder(&self.folder, name, placeholder))
    }

    /// Turns an empty file into an unreadable one in place, so that a mount on it stays.
    pub fn make_placeholder_unreadable(&self) -> io::Result<()> {
        let file = fs::openat(&self.folder, &self.name, READ_FLAGS, Mode::empty())?;
        // The host may have saved a file of its own meanwhile.
        if is_placeholder(&fs::fstat(&file)?) { Ok(fs::fchmod(file, Mode::SVTX)?) } else { Ok(()) }
    }

    pub fn remove(&self) -> io::Result<()> {
        Ok(fs::unlinkat(&self.folder, &self.name, AtFlags::empty())?)
    }

    /// Removes the entry if it is an empty folder. Returns whether it was.
    pub fn remove_empty_folder(&self) -> bool {
        fs::unlinkat(&self.folder, &self.name, AtFlags::REMOVEDIR).is_ok()
    }

    fn replace_with(&self, create: impl FnOnce(&OsStr) -> io::Result<()>) -> io::Result<()> {
        let temporary = format!("{TEMPORARY_PREFIX}{}", hex::encode(airlock_base::random::<6>()?));
        let replaced = create(temporary.as_ref())
            .and_then(|()| Ok(fs::renameat(&self.folder, &temporary, &self.folder, &self.name)?));
        if replaced.is_err() {
            // The first error is the one to report, and the file may never have been created.
            fs::unlinkat(&self.folder, &temporary, AtFlags::empty()).ok();
        }
        replaced
    }
}

/// Replaces the placeholder at `path` with a file that contains `bytes`. Returns whether there was a placeholder. The
/// name is never absent, because a running session would create another placeholder there.
pub fn replace_if_placeholder(path: &AbsPath, bytes: &[u8]) -> io::Result<bool> {
    if !has_placeholder(path) {
        return Ok(false);
    }
    let host = HostFile::open(path)?;
    let create = |name: &OsStr| fs::openat(&host.folder, name, CREATE_FLAGS, Mode::from_raw_mode(0o666));
    host.replace_with(|name| File::from(create(name)?).write_all(bytes)).map(|()| true)
}

fn has_placeholder(path: &AbsPath) -> bool {
    fs::lstat(&**path).is_ok_and(|stat| is_placeholder(&stat))
}

/// Removes the placeholder at `path`, if there is one.
pub fn remove_placeholder(path: &AbsPath) -> io::Result<()> {
    if has_placeholder(path) { HostFile::open(path)?.remove() } else { Ok(()) }
}

fn create(folder: &OwnedFd, name: &OsStr, content: &Content) -> io::Result<()> {
    let ContentKind::File(mode) = content.kind else {
        return Ok(fs::symlinkat(OsStr::from_bytes(&content.bytes), folder, name)?);
    };
    let mut file = File::from(fs::openat(folder, name, CREATE_FLAGS, Mode::RUSR | Mode::WUSR)?);
    file.write_all(&content.bytes)?;
    Ok(fs::fchmod(file, Mode::from_raw_mode(mode as RawMode))?)
}

fn create_placeholder(folder: &OwnedFd, name: &OsStr, kind: Placeholder) -> io::Result<()> {
    match kind {
        #[cfg(target_os = "linux")]
        Placeholder::Socket => fs::mknodat(folder, name, FileType::Socket, placeholder::MODE, 0)?,
        Placeholder::UnreadableFile => drop(fs::openat(folder, name, CREATE_FLAGS, Mode::SVTX)?),
        _ => drop(fs::openat(folder, name, CREATE_FLAGS, placeholder::MODE)?),
    }
    if !is_placeholder(&fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?) {
        fs::unlinkat(folder, name, AtFlags::empty())?;
        return Err(io::Error::other(
            "its file system does not store the sticky bit, which marks a placeholder",
        ));
    }
    Ok(())
}
