//! Asks the plan's rules about a change, and reports refusals.

use std::cell::Cell;

use airlock_base::AbsPath;
use rustix::fs::{AtFlags, FileType, Stat, statat};
use rustix::io::Errno;

use super::areas::Area;
use super::handler::{Attempt, Stop};
use super::lookup::Entry;
use crate::plan::{Access, EntryKind, PathRule, Verdict};

impl Attempt<'_> {
    /// The area of `entry`. The kernel refuses every change of `.` and `..`, so those need no verdict.
    pub fn locate(&self, entry: &Entry) -> Result<Area, Errno> {
        if entry.is_special() {
            Ok(Area::Direct)
        } else {
            self.locator.locate(&entry.folder, Some(entry.name()))
        }
    }

    /// Judges a change of the entry at `path`, as if that entry existed.
    pub fn judge(&self, path: &AbsPath, kind: EntryKind) -> Result<Verdict, Stop> {
        self.record_repository(path)?;
        let verdict =
            self.with_existence_check(path, |exists| self.handler.rules.judge(path, kind, exists))?;
        if matches!(verdict, Verdict::Held(_)) {
            self.require_exclusive_lock()?;
        }
        Ok(verdict)
    }

    /// Runs `decide` with a check of whether a path exists, for which `new_path` does. Another call could change the
    /// answers, so any use of the check needs the exclusive lock.
    pub fn with_existence_check<T>(
        &self,
        new_path: &AbsPath,
        decide: impl FnOnce(&dyn Fn(&AbsPath) -> bool) -> T,
    ) -> Result<T, Stop> {
        let was_used = Cell::new(false);
        let decision = decide(&|path| {
            was_used.set(true);
            is_same_entry(path, new_path) || self.handler.areas.exists(path)
        });
        if was_used.get() {
            self.require_exclusive_lock()?;
        }
        Ok(decision)
    }

    /// Fails if a `deny-rename:` rule keeps `path` in place.
    pub fn check_not_pinned(&self, path: &AbsPath) -> Result<(), Stop> {
        self.handler.rules.pinning_rule(path).map_or(Ok(()), |rule| Err(self.refuse(path, rule)))
    }

    /// Reports that `rule` forbids a change of `path`, and returns the error for the caller.
    pub fn refuse(&self, path: &AbsPath, rule: &PathRule) -> Stop {
        let is_read_only = matches!(rule.access, Access::ReadOnly | Access::DenyWrite);
        let errno = if is_read_only { Errno::ROFS } else { Errno::ACCESS };
        self.handler.daemon.report_refusal(path, rule).err().unwrap_or(errno).into()
    }

    fn record_repository(&self, path: &AbsPath) -> Result<(), Errno> {
        self.handler
            .rules
            .git_dirs_affected_by(path)
            .try_for_each(|git_dir| self.handler.daemon.record_repository(git_dir))
    }
}

/// Whether two paths are the same on a file system that may ignore case.
pub fn is_same_entry(left: &AbsPath, right: &AbsPath) -> bool {
    left.as_os_str().eq_ignore_ascii_case(right.as_os_str())
}

/// The status of `entry` itself, or `None` if it does not exist.
pub fn status(entry: &Entry) -> Result<Option<Stat>, Errno> {
    match statat(&entry.folder, entry.name(), AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        result => result.map(Some),
    }
}

pub fn kind_of(stat: &Stat) -> EntryKind {
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => EntryKind::Folder,
        FileType::Symlink => EntryKind::Symlink,
        _ => EntryKind::File,
    }
}
