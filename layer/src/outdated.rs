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
use rustix::fs::{
    AtFlags, Dir, FileType, Mode, OFlags, Stat, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT, XattrFlags,
    openat, statat, unlinkat, utimensat,
};
use rustix::io::Errno;

use crate::entries::{ON_HOST_ATTRIBUTE, OPAQUE_ATTRIBUTE, is_opaque, remove};

const FOLDER_FLAGS: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// SQLite keeps these files beside a database, and would apply the layer's to the host's newer database.
const DATABASE_SUFFIXES: [&str; 3] = ["-wal", "-shm", "-journal"];

/// What to do with a marked folder that the host no longer has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Marks {
    /// The folder stays for now, because other sessions may be using it.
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
    pub fn follow_removals(&self, stored: &AbsPath, marks: Marks, is_shown: IsShown<'_>) -> io::Result<()> {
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
                    child.follow_removals(&stored.join(name), marks, is_shown)?;
                }
                Err(error) if is_marked && is_absent(&error) && marks == Marks::Obey => {
                    remove(&stored.join(name))?
                }
                // The host has a file there now. An overlay would show the layer's folder instead.
                Ok(host)
                    if marks == Marks::Obey
                        && (is_marked || self.is_older(name, change_time(&host))?)
                        && is_shown(&child.path) =>
                {
                    remove(&stored.join(name))?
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
        let mut has_removed = false;
        self.visit_shared(is_shown, &mut |folder, name, host_time| {
            has_removed |= folder.remove_if_older(name, host_time)?;
            Ok(())
        })?;
        Ok(has_removed)
    }

    /// Makes the entries of an upper layer that are newer than the host's look newer after a merge too.
    ///
    /// Only the `ctime` tells when a file was renamed, or when a whiteout was made, and a merge changes the `ctime`.
    pub fn confirm_later_changes(&self) -> io::Result<()> {
        let [last_access, last_modification] =
            [UTIME_OMIT, UTIME_NOW].map(|tv_nsec| Timespec { tv_sec: 0, tv_nsec });
        let now = Timestamps { last_access, last_modification };
        self.visit_shared(&|_| true, &mut |folder, name, host_time| {
            if folder.is_older(name, host_time)?
                && folder.status(name)?.is_some_and(|stat| times(&stat).1 > host_time)
            {
                absent_to_none(utimensat(&folder.folder, name, &now, AtFlags::SYMLINK_NOFOLLOW))?;
            }
            Ok(())
        })
    }

    /// Calls `visit` for each entry that both the layer and the host have, with the time of the host's last change.
    fn visit_shared(
        &self,
        is_shown: IsShown<'_>,
        visit: &mut dyn FnMut(&Self, &OsStr, Time) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut names = HashSet::<OsString>::new();
        for entry in Dir::read_from(&self.folder)? {
            names.insert(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
        }
        // The names include `.` and `..`.
        let host_entries = (names.len() > 2).then(|| self.path.read_dir().ok()).flatten();
        for name in host_entries.into_iter().flatten().flatten().map(|entry| entry.file_name()) {
            let path = self.path.join(&name);
            if names.contains(&name)
                && is_shown(&path)
                && let Ok(host) = path.symlink_metadata()
            {
                visit(self, &name, change_time(&host))?;
                if host.is_dir()
                    && let Some(child) = self.child(&name)?
                {
                    child.visit_shared(is_shown, visit)?;
                }
            }
        }
        Ok(())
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

    fn status(&self, name: &OsStr) -> io::Result<Option<Stat>> {
        absent_to_none(statat(&self.folder, name, AtFlags::SYMLINK_NOFOLLOW))
    }

    /// Whether the layer has an entry `name` that was last changed no later than `host_time`.
    fn is_older(&self, name: &OsStr, host_time: Time) -> io::Result<bool> {
        // A merge changes the `ctime` of an entry, and a program can set its `mtime` to anything.
        let time = |(modified, changed): (Time, Time)| modified.max(self.creation_time(name)).min(changed);
        Ok(self.status(name)?.is_some_and(|stat| time(times(&stat)) <= host_time))
    }

    /// Removes a file or a whiteout, or makes a folder show the host's entries again.
    fn remove_if_older(&self, name: &OsStr, host_time: Time) -> io::Result<bool> {
        let is_older = self.is_older(name, host_time)?;
        let Some(stat) = self.status(name)?.filter(|_| is_older) else { return Ok(false) };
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

/// The `mtime` and the `ctime`.
#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
fn times(stat: &Stat) -> (Time, Time) {
    ((stat.st_mtime, stat.st_mtime_nsec as i64), (stat.st_ctime, stat.st_ctime_nsec as i64))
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
