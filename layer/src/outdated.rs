//! Removes the entries of a layer that the host has changed since, so that the host's later change wins.
//!
//! A running session can change its upper layer meanwhile, so every entry is reached through open folders.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use airlock_base::{AbsPath, is_absent};
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, XattrFlags, openat, statat, unlinkat};
use rustix::io::Errno;

use crate::entries::{OPAQUE_ATTRIBUTE, is_opaque, remove};

const FOLDER_FLAGS: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Marks a folder of a layer that the host has too. The prefix keeps it from sessions, and from being copied up.
const ON_HOST_ATTRIBUTE: &str = "user.overlay.airlock-on-host";
/// SQLite keeps these files beside a database, and would apply the layer's to the host's newer database.
const DATABASE_SUFFIXES: [&str; 3] = ["-wal", "-shm", "-journal"];

/// What to do with a marked folder that the host no longer has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Marks {
    /// A session has just written to the layer, so the folder stays.
    Update,
    /// The folder is removed.
    Obey,
}

/// Seconds and nanoseconds.
type Time = (i64, i64);

/// Whether sessions see the host's entry at a path. A change that they cannot see replaces nothing of theirs.
pub type IsShown<'a> = &'a dyn Fn(&AbsPath) -> bool;

/// A folder of a layer.
pub struct LayerFolder {
    folder: File,
    /// The path at which sessions see the folder.
    path: AbsPath,
}

impl LayerFolder {
    /// Opens `tree`, which sessions see at `path`. Returns `None` if it does not exist.
    pub fn open(tree: &AbsPath, path: &AbsPath) -> io::Result<Option<Self>> {
        let opened = absent_to_none(rustix::fs::open(&**tree, FOLDER_FLAGS, Mode::empty()))?;
        Ok(opened.map(|folder| Self { folder: folder.into(), path: path.clone() }))
    }

    /// Opens the folder for `path` in a `tree` that stores files by their absolute paths.
    pub fn open_in(tree: &AbsPath, path: &AbsPath) -> io::Result<Option<Self>> {
        Self::open(tree, &AbsPath::from_root("/"))?.map_or(Ok(None), |top| top.descend(path))
    }

    /// Marks the folders that the host has too, and removes a marked folder once the host has removed its own. What a
    /// session has added to a cache is of no use without the rest. This folder is at `stored`, and is no upper layer.
    pub fn follow_removals(&self, stored: &AbsPath, marks: Marks) -> io::Result<()> {
        for entry in Dir::read_from(&self.folder)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let is_folder = matches!(entry.file_type(), FileType::Directory | FileType::Unknown)
                && name != "."
                && name != "..";
            let Some(child) = is_folder.then(|| self.child(name)).transpose()?.flatten() else { continue };
            let is_marked = rustix::fs::fgetxattr(&child.folder, ON_HOST_ATTRIBUTE, &mut [0; 1]).is_ok();
            match child.path.symlink_metadata() {
                Ok(host) if host.is_dir() => {
                    if !is_marked {
                        absent_to_none(rustix::fs::fsetxattr(
                            &child.folder,
                            ON_HOST_ATTRIBUTE,
                            b"y",
                            XattrFlags::empty(),
                        ))?;
                    }
                    child.follow_removals(&stored.join(name), marks)?;
                }
                Err(error) if is_marked && is_absent(&error) && marks == Marks::Obey => {
                    remove(&stored.join(name))?
                }
                _ if is_marked => {
                    _ = absent_to_none(rustix::fs::fremovexattr(&child.folder, ON_HOST_ATTRIBUTE))?
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The folder for `path`, which is beneath this one.
    pub fn descend(self, path: &AbsPath) -> io::Result<Option<Self>> {
        let names = path.relative_to(&self.path).to_owned();
        names.iter().try_fold(Some(self), |folder, name| folder.map_or(Ok(None), |folder| folder.child(name)))
    }

    /// Compares every entry that both the layer and the host have. Returns whether anything was removed.
    pub fn remove_outdated(&self, is_shown: IsShown<'_>) -> io::Result<bool> {
        let mut names = HashSet::<OsString>::new();
        for entry in Dir::read_from(&self.folder)? {
            names.insert(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
        }
        let mut has_removed = false;
        // The names include `.` and `..`.
        let host_entries = (names.len() > 2).then(|| self.path.read_dir().ok()).flatten();
        for name in host_entries.into_iter().flatten().flatten().map(|entry| entry.file_name()) {
            let path = self.path.join(&name);
            if names.contains(&name)
                && is_shown(&path)
                && let Ok(host) = path.symlink_metadata()
            {
                has_removed |= self.remove_if_older(&name, change_time(&host))?;
                if host.is_dir()
                    && let Some(child) = self.child(&name)?
                {
                    has_removed |= child.remove_outdated(is_shown)?;
                }
            }
        }
        Ok(has_removed)
    }

    /// Handles a change of the host's `path`, which is beneath this folder. Returns whether anything was removed.
    pub fn remove_outdated_at(&self, path: &AbsPath, is_shown: IsShown<'_>) -> io::Result<bool> {
        let Some(name) = path.relative_to(&self.path).iter().next() else {
            return self.remove_outdated(is_shown);
        };
        // The time of a removal is that of the folder in which it happened.
        let Some(host) = path.self_and_ancestors().find_map(|path| path.symlink_metadata().ok()) else {
            return Ok(false);
        };
        let has_removed = self.remove_if_older(name, change_time(&host))?;
        match self.child(name)? {
            Some(child) => Ok(child.remove_outdated_at(path, is_shown)? || has_removed),
            None => Ok(has_removed),
        }
    }

    pub fn contains(&self, name: &OsStr) -> bool {
        statat(&self.folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    fn child(&self, name: &OsStr) -> io::Result<Option<Self>> {
        let opened = absent_to_none(openat(&self.folder, name, FOLDER_FLAGS, Mode::empty()))?;
        Ok(opened.map(|folder| Self { folder: folder.into(), path: self.path.join(name) }))
    }

    /// Removes a file or a whiteout, or makes a folder show the host's entries again.
    fn remove_if_older(&self, name: &OsStr, host_time: Time) -> io::Result<bool> {
        let Some(stat) = absent_to_none(statat(&self.folder, name, AtFlags::SYMLINK_NOFOLLOW))? else {
            return Ok(false);
        };
        // A merge changes the `ctime` of an entry, and a program can set its `mtime` to anything.
        #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
        let (modified, changed) =
            ((stat.st_mtime, stat.st_mtime_nsec as i64), (stat.st_ctime, stat.st_ctime_nsec as i64));
        if modified.max(self.creation_time(name)).min(changed) > host_time {
            return Ok(false);
        }
        let removed = if FileType::from_raw_mode(stat.st_mode) == FileType::Directory {
            let Some(child) = self.child(name)?.filter(|child| is_opaque(&child.folder)) else {
                return Ok(false);
            };
            rustix::fs::fremovexattr(&child.folder, OPAQUE_ATTRIBUTE)
        } else {
            unlinkat(&self.folder, name, AtFlags::empty())
        };
        for suffix in DATABASE_SUFFIXES {
            absent_to_none(unlinkat(
                &self.folder,
                [name, suffix.as_ref()].join(OsStr::new("")),
                AtFlags::empty(),
            ))?;
        }
        Ok(absent_to_none(removed)?.is_some())
    }

    /// Zero if the file system does not store it.
    #[cfg(target_os = "linux")]
    fn creation_time(&self, name: &OsStr) -> Time {
        let status =
            rustix::fs::statx(&self.folder, name, AtFlags::SYMLINK_NOFOLLOW, rustix::fs::StatxFlags::BTIME);
        status.map_or((0, 0), |status| (status.stx_btime.tv_sec, status.stx_btime.tv_nsec.into()))
    }

    #[cfg(not(target_os = "linux"))]
    fn creation_time(&self, _: &OsStr) -> Time {
        (0, 0)
    }
}

fn change_time(metadata: &Metadata) -> Time {
    (metadata.ctime(), metadata.ctime_nsec())
}

/// A session can remove or replace an entry at any moment. If it closes a folder to its owner, it keeps its entries.
fn absent_to_none<T>(result: Result<T, Errno>) -> io::Result<Option<T>> {
    match result {
        Err(
            Errno::NOENT
            | Errno::NOTDIR
            | Errno::ISDIR
            | Errno::LOOP
            | Errno::ACCESS
            | Errno::NODATA
            | Errno::NAMETOOLONG,
        ) => Ok(None),
        result => Ok(Some(result?)),
    }
}
