//! The attributes of a file that a journal records.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// Identifies a file under any of its names. The device is left out, because its number can change at a reboot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId {
    /// The inode number.
    pub inode: u64,
    /// The creation time, or 0 if the file system has none. It tells a file from an earlier one with the same inode.
    pub born: i64,
}

/// A file's type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// A regular file.
    File,
    /// A directory.
    Folder,
    /// A symbolic link.
    Symlink,
    /// A named pipe.
    Pipe,
    /// The name of a Unix socket.
    Socket,
    /// A device node.
    Device,
}

/// A file's attributes. Times are in nanoseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// Which file this is.
    pub id: FileId,
    /// The type.
    pub kind: Kind,
    /// The permission bits, with the set-id bits and the sticky bit.
    pub mode: u32,
    /// The owner's user id.
    pub user: u32,
    /// The group id.
    pub group: u32,
    /// The number of hard links.
    pub links: u32,
    /// The length in bytes.
    pub size: u64,
    /// When the contents last changed.
    pub modified: i64,
    /// When the contents or any attribute last changed.
    pub changed: i64,
    /// Whether something is mounted here, so that the attributes are not those of the folder's own entry.
    #[serde(skip)]
    pub is_mount_point: bool,
}

/// The attributes that stay the same for as long as nobody writes to a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp(FileId, u64, i64);

impl Status {
    /// The status of the entry `name` in `folder`, or of `folder` itself if `name` is empty. `None` if it is absent.
    #[cfg(target_os = "linux")]
    pub fn at(folder: impl AsFd, name: &OsStr) -> io::Result<Option<Self>> {
        use rustix::fs::{AtFlags, FileType, StatxAttributes, StatxFlags, StatxTimestamp, statx};

        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH | AtFlags::NO_AUTOMOUNT;
        let stat = match statx(folder, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME) {
            Err(rustix::io::Errno::NOENT) => return Ok(None),
            result => result?,
        };
        let nanoseconds = |time: StatxTimestamp| {
            time.tv_sec.saturating_mul(1_000_000_000).saturating_add(time.tv_nsec.into())
        };
        let has_birth_time = stat.stx_mask & StatxFlags::BTIME.bits() != 0;
        Ok(Some(Self {
            id: FileId {
                inode: stat.stx_ino,
                born: if has_birth_time { nanoseconds(stat.stx_btime) } else { 0 },
            },
            kind: match FileType::from_raw_mode(stat.stx_mode.into()) {
                FileType::RegularFile => Kind::File,
                FileType::Directory => Kind::Folder,
                FileType::Symlink => Kind::Symlink,
                FileType::Fifo => Kind::Pipe,
                FileType::Socket => Kind::Socket,
                _ => Kind::Device,
            },
            mode: u32::from(stat.stx_mode) & 0o7777,
            user: stat.stx_uid,
            group: stat.stx_gid,
            links: stat.stx_nlink,
            size: stat.stx_size,
            modified: nanoseconds(stat.stx_mtime),
            changed: nanoseconds(stat.stx_ctime),
            is_mount_point: stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
        }))
    }

    /// Only Linux has a write broker, so no other system has journals to compare files with.
    #[cfg(not(target_os = "linux"))]
    pub fn at(_: impl AsFd, _: &OsStr) -> io::Result<Option<Self>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// The status of an open file.
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Ok(Self::at(file, OsStr::new(""))?.ok_or(io::ErrorKind::NotFound)?)
    }

    /// The attributes that a write changes.
    pub fn stamp(&self) -> Stamp {
        Stamp(self.id, self.size, self.modified)
    }

    /// Whether this is a directory.
    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    /// Whether this file has another name too.
    pub fn is_hard_linked(&self) -> bool {
        !self.is_folder() && self.links > 1
    }
}

/// The current time, in nanoseconds since 1970.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_nanos().try_into().unwrap_or(i64::MAX))
}
