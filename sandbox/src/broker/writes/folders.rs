//! The changes that affect the verdicts of other files: moving a folder, and turning one into a git directory.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use airlock_base::AbsPath;
use rustix::fs::{Dir, Mode, OFlags, Stat, openat};
use rustix::io::Errno;

use super::handler::{Attempt, Stop};
use super::judge::{is_same_entry, kind_of, status};
use super::lookup::Entry;
use super::rename::End;
use crate::hold_reason::HoldReason;
use crate::plan::writes::is_marker_name;
use crate::plan::{Access, EntryKind, PathRule, Verdict};
use crate::sys::mount_table::MountTable;
use crate::write_protocol::{HeldFile, HeldRequest};

/// A deeper tree is not searched, and so cannot be moved to where its files may be held.
const MAX_DEPTH: usize = 200;

/// Is called with the path and the status of each entry of a tree.
type Visitor<'a> = &'a mut dyn FnMut(&AbsPath, &Stat) -> Result<(), Stop>;

impl Attempt<'_> {
    /// Fails unless everything in the folder `from` may have its name beneath `to`.
    ///
    /// A file that would become held, or stop being held, gives the error for a move between file systems. Programs
    /// then copy the folder, and each file is judged by itself. So does a repository that would replace the host's.
    pub fn check_folder_move(&self, from: &End<'_>, to: &End<'_>) -> Result<(), Stop> {
        let (rules, areas) = (&self.handler.rules, &self.handler.areas);
        if to.path.is_within(&from.path) {
            return Err(Errno::INVAL.into());
        }
        let moved = |path: &AbsPath, from: &AbsPath, to: &AbsPath| to.join(path.relative_to(from));
        let exists_now = |path: &AbsPath| areas.exists(path);
        let exists_afterwards = |path: &AbsPath| {
            areas.exists(&if path.is_within(&to.path) {
                moved(path, &to.path, &from.path)
            } else {
                path.clone()
            })
        };
        let folder = open_folder(from.entry)?;
        visit(folder.as_fd(), &from.path, &|_| true, MAX_DEPTH, &mut |path, stat| {
            let new_path = moved(path, &from.path, &to.path);
            self.check_not_pinned(path)?;
            let kind = kind_of(stat);
            match (rules.judge(path, kind, &exists_now), rules.judge(&new_path, kind, &exists_afterwards)) {
                (Verdict::Refused(rule), _) => Err(self.refuse(path, &rule)),
                (_, Verdict::Refused(rule)) => Err(self.refuse(&new_path, &rule)),
                (Verdict::Allowed, Verdict::Allowed) => Ok(()),
                // The file's base folder moves too, so the file means the same afterwards.
                (Verdict::Held(old), Verdict::Held(new))
                    if old == new
                        && !matches!(old.reason, HoldReason::Rule(_) | HoldReason::NamedBy(_))
                        && old.depth <= path.relative_to(&from.path).iter().count() =>
                {
                    if old.reason == HoldReason::GitConfig {
                        self.ask(HeldRequest::CheckConfigMove { from: path.clone(), to: new_path }, None)?;
                    }
                    Ok(())
                }
                _ => Err(Errno::XDEV.into()),
            }
        })
    }

    /// Fails if `from` is a folder that contains a hidden file. Under another name, the next session might not hide
    /// that file. Returns whether the folder contains a session's version of a held file.
    pub fn check_mounts_beneath(&self, from: &End<'_>) -> Result<bool, Stop> {
        match status(from.entry) {
            Ok(Some(stat)) if kind_of(&stat) == EntryKind::Folder => {}
            Ok(_) | Err(Errno::NAMETOOLONG) => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        let parent = self.handler.areas.current_path(&from.entry.folder)?.ok_or(Errno::NOTDIR)?;
        let folder = parent.join(from.entry.name());
        let mounts = MountTable::read()?.entries;
        let mut beneath = mounts.iter().filter(|mount| mount.mount_point.is_beneath(&folder)).peekable();
        let has_mounts = beneath.peek().is_some();
        match beneath.find(|mount| mount.read_only) {
            Some(mount) => {
                let hidden = from.path.join(mount.mount_point.relative_to(&folder));
                let rule = match self.handler.rules.judge(&hidden, EntryKind::File, &|_| false) {
                    Verdict::Refused(rule) => rule,
                    _ => PathRule::built_in(Access::Deny, hidden),
                };
                Err(self.refuse(&from.path, &rule))
            }
            None => Ok(has_mounts),
        }
    }

    /// Call this before `entry` is created at `path`. If the entry turns its folder into a git directory or a working
    /// tree, the files that are held from then on become the session's versions.
    pub fn prepare_for_marker(&self, entry: &Entry, path: &AbsPath) -> Result<(), Stop> {
        if !is_marker_name(entry.name()) {
            return Ok(());
        }
        self.require_exclusive_lock()?;
        let (Some(folder_path), None) = (path.parent(), status(entry)?) else { return Ok(()) };
        let (rules, areas) = (&self.handler.rules, &self.handler.areas);
        let exists_now = |other: &AbsPath| areas.exists(other);
        let exists_afterwards = |other: &AbsPath| is_same_entry(other, path) || areas.exists(other);
        let is_candidate = |name: &OsStr| rules.held.is_anchored_name(name);

        let mut newly_held = Vec::new();
        let folder = openat(&entry.folder, ".", FOLDER_FLAGS, Mode::empty())?;
        visit(folder.as_fd(), &folder_path, &is_candidate, MAX_DEPTH, &mut |other, stat| {
            let kind = kind_of(stat);
            let verdict = rules.judge(other, kind, &exists_afterwards);
            match verdict {
                _ if rules.judge(other, kind, &exists_now) != Verdict::Allowed => {}
                Verdict::Allowed => {}
                Verdict::Held(hold) if hold.reason == HoldReason::GitExclude => {}
                Verdict::Held(hold) if (stat.st_ctime, stat.st_ctime_nsec as i64) >= self.handler.started => {
                    newly_held.push(HeldFile { path: other.clone(), hold });
                }
                // An earlier session may have written the file, but so may the user, who must not lose it.
                Verdict::Held(_) => {
                    return Err(self.refuse(path, &PathRule::built_in(Access::Hold, other.clone())));
                }
                Verdict::Refused(rule) => return Err(self.refuse(path, &rule)),
            }
            Ok(())
        })?;
        for file in newly_held {
            let (contents, fd) = self.contents_at(&self.entry_at(&file.path)?)?.ok_or(Errno::ACCESS)?;
            self.ask(HeldRequest::Adopt { file, contents }, fd)?;
        }
        Ok(())
    }
}

const FOLDER_FLAGS: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

fn open_folder(entry: &Entry) -> Result<OwnedFd, Errno> {
    openat(&entry.folder, entry.name(), FOLDER_FLAGS, Mode::empty())
}

/// Whether `folder` is known not to be empty.
pub fn has_entries(folder: &Entry) -> bool {
    let listing = open_folder(folder).and_then(Dir::new);
    listing.is_ok_and(|listing| {
        listing.map_while(Result::ok).any(|entry| !matches!(entry.file_name().to_bytes(), b"." | b".."))
    })
}

/// Visits the entries of `folder` whose names are `is_wanted`, and everything beneath them.
fn visit(
    folder: BorrowedFd<'_>,
    path: &AbsPath,
    is_wanted: &dyn Fn(&OsStr) -> bool,
    depth_left: usize,
    visitor: Visitor<'_>,
) -> Result<(), Stop> {
    let depth_left = depth_left.checked_sub(1).ok_or(Errno::XDEV)?;
    let mut entry = Entry { folder: folder.try_clone_to_owned()?, component: Vec::new() };
    for listed in Dir::read_from(folder)? {
        entry.component = listed?.file_name().to_bytes().to_vec();
        if entry.is_special() || !is_wanted(OsStr::from_bytes(&entry.component)) {
            continue;
        }
        let Some(stat) = status(&entry)? else { continue };
        let path = path.join(entry.name());
        visitor(&path, &stat)?;
        if kind_of(&stat) == EntryKind::Folder {
            visit(open_folder(&entry)?.as_fd(), &path, &|_| true, depth_left, visitor)?;
        }
    }
    Ok(())
}
