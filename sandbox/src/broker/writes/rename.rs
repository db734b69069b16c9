//! Renaming a file or a folder.

use airlock_base::AbsPath;
use rustix::fs::{RenameFlags, renameat_with};
use rustix::io::Errno;

use super::areas::Area;
use super::call::PathArg;
use super::handler::{Attempt, Stop};
use super::journal::Target;
use super::judge::{kind_of, status};
use super::lookup::{Entry, Lookup};
use crate::hold_reason::HoldReason;
use crate::plan::writes::is_marker_name;
use crate::plan::{EntryKind, Hold, Verdict};
use crate::write_protocol::{HeldFile, HeldRequest};

/// One end of a rename in a judged folder.
pub struct End<'a> {
    pub entry: &'a Entry,
    pub path: AbsPath,
}

impl End<'_> {
    fn target(&self) -> Target<'_> {
        Target::new(self.entry, &self.path)
    }
}

impl Attempt<'_> {
    pub fn rename(&self, from: &PathArg, to: &PathArg, flags: RenameFlags) -> Result<(), Stop> {
        let from = Lookup::new(self.caller).entry(from)?;
        let to = Lookup::new(self.caller).entry(to)?;
        let rename = || Ok(renameat_with(&from.folder, &*from.component, &to.folder, &*to.component, flags)?);
        let (from, to) = match (self.locate(&from)?, self.locate(&to)?) {
            _ if from.is_special() || to.is_special() => return Err(Stop::Continue),
            (Area::Direct, Area::Direct) => return Err(Stop::Continue),
            (Area::Judged(from_path), Area::Judged(to_path)) => {
                (End { entry: &from, path: from_path }, End { entry: &to, path: to_path })
            }
            // The name of every file in a root depends on the root's path, so no session may change that path.
            (Area::Unjudged(from), Area::Unjudged(to)) | (Area::Layer(from), Area::Layer(to))
                if [&from, &to].iter().any(|path| self.locator.is_above_root(path)) =>
            {
                return Err(Errno::BUSY.into());
            }
            (Area::Unjudged(_), Area::Unjudged(_)) => return rename(),
            (Area::Layer(from_path), Area::Layer(to_path)) => {
                self.check_layer(&from_path).and_then(|()| self.check_layer(&to_path))?;
                return self.rename_in_layer((&from, &to), flags, rename);
            }
            _ => return Err(Errno::XDEV.into()),
        };
        let is_exchange = flags.contains(RenameFlags::EXCHANGE);
        let moves: &[(&End<'_>, &End<'_>)] =
            if is_exchange { &[(&from, &to), (&to, &from)] } else { &[(&from, &to)] };

        let rules = &self.handler.rules;
        let is_plain = !is_marker_name(from.entry.name())
            && !is_marker_name(to.entry.name())
            && self
                .with_existence_check(&to.path, |exists| rules.moves_freely(&from.path, &to.path, exists))?;
        if !is_plain {
            self.require_exclusive_lock()?;
            for (from, to) in moves {
                let (from_hold, to_hold) = self.judge_move(from, to, flags)?;
                if from_hold.is_some() || to_hold.is_some() {
                    return if flags.intersects(RenameFlags::EXCHANGE | RenameFlags::WHITEOUT) {
                        // This is the error of a file system that lacks these kinds of rename.
                        Err(Errno::INVAL.into())
                    } else {
                        self.rename_held(from, from_hold, to, to_hold)
                    };
                }
            }
        }
        let mut moves_versions = false;
        for (from, _) in moves {
            moves_versions |= self.check_mounts_beneath(from)?;
        }
        if moves_versions {
            // The daemon looks held files up by their paths, and does so only while the lock is shared.
            self.require_exclusive_lock()?;
        }
        if from.entry.name() == "index.lock" && to.entry.name() == "index" {
            self.ask(HeldRequest::Settle { new_index: Some(from.path.clone()) }, None)?;
        }
        self.check_git_object(&to.path)?;
        self.prepare_for_name(from.entry.place(), &to.path)?;
        self.record_rename(from.target(), to.target(), flags, rename)?;
        if moves_versions {
            self.ask(HeldRequest::Settle { new_index: None }, None)?;
        }
        Ok(())
    }

    /// Fails unless the entry `from` may move to `to`. Returns how each of the two names is held.
    fn judge_move(
        &self,
        from: &End<'_>,
        to: &End<'_>,
        flags: RenameFlags,
    ) -> Result<(Option<Hold>, Option<Hold>), Stop> {
        let kind = kind_of(&status(from.entry)?.ok_or(Errno::NOENT)?);
        let replaced = status(to.entry)?.as_ref().map(kind_of);
        let is_folder = kind == EntryKind::Folder;
        match replaced {
            Some(_) if flags.contains(RenameFlags::NOREPLACE) => return Err(Errno::EXIST.into()),
            None if flags.contains(RenameFlags::EXCHANGE) => return Err(Errno::NOENT.into()),
            _ if from.path == to.path => return Ok((None, None)),
            _ => {}
        }
        let hold = |end: &End<'_>, kind| match self.judge(&end.path, kind)? {
            Verdict::Refused(rule) => Err(self.refuse(&end.path, &rule)),
            Verdict::Held(hold) if self.needs_version(end.entry, &hold)? => Ok(Some(hold)),
            _ => Ok(None),
        };
        self.check_not_pinned(&from.path)?;
        let from_hold = hold(from, kind)?;
        let mut to_hold = hold(to, kind)?;
        if let Some(replaced) = replaced {
            self.check_not_pinned(&to.path)?;
            to_hold = to_hold.or(hold(to, replaced)?);
        }
        if from_hold.is_some() || to_hold.is_some() {
            if is_folder || from.entry.has_trailing_slash() || to.entry.has_trailing_slash() {
                return Err(Errno::NOTDIR.into());
            }
            if replaced == Some(EntryKind::Folder) {
                return Err(Errno::ISDIR.into());
            }
        }
        if is_folder {
            self.check_folder_move(from, to)?;
        }
        self.prepare_for_marker(to.entry, &to.path)?;
        Ok((from_hold, to_hold))
    }

    /// Renames a file by copying it, because the session may still have the source open for writing.
    fn rename_held(
        &self,
        from: &End<'_>,
        from_hold: Option<Hold>,
        to: &End<'_>,
        to_hold: Option<Hold>,
    ) -> Result<(), Stop> {
        self.check_can_replace(from.entry)?;
        // A repository's configuration has a read-only copy mounted on it if it contains a secret.
        if to_hold.as_ref().is_none_or(|hold| hold.reason != HoldReason::GitConfig) {
            self.check_can_replace(to.entry)?;
        }
        let (contents, fd) = self.contents_at(from.entry)?.ok_or(Errno::NOENT)?;
        let source = from_hold.map(|hold| HeldFile { path: from.path.clone(), hold });
        match (source, to_hold) {
            (source, Some(hold)) => {
                let is_source_held = source.is_some();
                let file = HeldFile { path: to.path.clone(), hold };
                self.ask(HeldRequest::Replace { file, contents, source }, fd)?;
                if !is_source_held {
                    self.remove_file(from.target())?;
                }
            }
            (source, None) => {
                self.write_copy(&contents, fd, to.target())?;
                source.map_or(Ok(None), |source| self.ask(HeldRequest::Remove(source), None))?;
            }
        }
        Ok(())
    }
}
