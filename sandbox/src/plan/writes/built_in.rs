//! Judges a file or a symlink by the built-in list of held names.

use std::borrow::Cow;
use std::ffi::OsStr;

use airlock_base::AbsPath;

use super::git_folders::{Exists, has_git_dir_entries, is_git_folder_name};
use super::verdict::{EntryKind, Hold, Verdict};
use crate::held_names::{
    Anchor, DEPENDENCY_FOLDERS, HeldName, HeldSettings, INERT_ENDINGS, Overlap, entries_starting_with,
    fold_case,
};
use crate::hold_reason::HoldReason;
use crate::plan::rule::{Access, PathRule};

/// One path to look up in the list.
pub struct Lookup<'a> {
    pub settings: &'a HeldSettings,
    pub path: &'a AbsPath,
    /// The components of `path`.
    pub names: &'a [&'a OsStr],
    /// The position of the first component that the list applies to.
    pub first: usize,
    pub kind: EntryKind,
    pub exists: Exists<'a>,
}

impl Lookup<'_> {
    /// Returns `None` if the list does not cover the path.
    pub fn judge(&self) -> Option<Verdict> {
        let folded: Vec<Cow<'_, [u8]>> = self.names.iter().map(|name| fold_case(name)).collect();
        let is_inert = |name: &Cow<'_, [u8]>| INERT_ENDINGS.iter().any(|end| name.ends_with(end.as_bytes()));
        let runs_every_file = folded.iter().nth_back(1).is_some_and(|folder| folder.ends_with(b".d"));
        if self.kind == EntryKind::File && !runs_every_file && folded.last().is_some_and(is_inert) {
            return None;
        }
        for start in self.first..folded.len() {
            for entry in entries_starting_with(&folded[start])
                .map(|entry| HeldName { ..*entry })
                .chain(self.settings.script_entries())
            {
                if self.is_covered(&entry, &folded[start..]) && self.is_anchored(entry.anchor, start) {
                    return Some(self.verdict(&entry, start));
                }
            }
        }
        let is_git_symlink = self.kind == EntryKind::Symlink
            && !self.settings.only_policies
            && self.is_in_git_folder(self.names.len());
        is_git_symlink.then_some(Verdict::Held(Hold { reason: HoldReason::GitSymlink, depth: 1 }))
    }

    fn is_covered(&self, entry: &HeldName<'_>, names: &[Cow<'_, [u8]>]) -> bool {
        let is_in_effect = !self.settings.only_policies || *entry.reason == HoldReason::Policy;
        is_in_effect
            && entry.overlap(names).is_some_and(|overlap| match overlap {
                Overlap::Above => self.kind == EntryKind::Symlink,
                Overlap::Exact => true,
                Overlap::Beneath => entry.anchor != Anchor::AnyFolder,
            })
    }

    /// Whether an entry with `anchor` can start at the component `start`.
    fn is_anchored(&self, anchor: Anchor, start: usize) -> bool {
        let base = self.ancestor(start);
        match anchor {
            Anchor::Project => !has_dependency_folder(&self.names[self.first..start]),
            Anchor::AnyFolder => true,
            Anchor::WorkTree => (self.exists)(&base.join(".git")),
            Anchor::GitDir => {
                base.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
                    || self.settings.git_dirs.contains(&base)
                    || has_git_dir_entries(&base, self.is_in_git_folder(start), self.exists)
            }
        }
    }

    fn verdict(&self, entry: &HeldName<'_>, start: usize) -> Verdict {
        let reason = match entry.reason {
            // Git stops working while it finds an empty `commondir`, so that file cannot have a placeholder.
            HoldReason::GitPointer if entry.anchor == Anchor::GitDir && !self.is_worktree_record(start) => {
                return Verdict::Refused(PathRule::built_in(Access::DenyWrite, self.path.clone()));
            }
            HoldReason::Policy if self.settings.approved_policy.as_ref() == Some(self.path) => {
                HoldReason::ApprovedPolicy
            }
            HoldReason::GitExclude if self.kind == EntryKind::Symlink => HoldReason::GitSymlink,
            reason => reason.clone(),
        };
        // A script belongs to the folder that it is in, and not to the whole working tree.
        let base =
            if entry.anchor == Anchor::WorkTree { start + entry.path.matches('/').count() } else { start };
        Verdict::Held(Hold { reason, depth: self.names.len().saturating_sub(base).max(1) })
    }

    /// Whether the ancestor with `length` components is `worktrees/NAME` in a git directory.
    fn is_worktree_record(&self, length: usize) -> bool {
        length.checked_sub(2).is_some_and(|end| self.names[end] == "worktrees" && self.is_in_git_folder(end))
    }

    /// Whether the ancestor with `length` components is within a git directory from the launch, or within a folder
    /// that is named like a git directory. The folders above the path of the `rw:` rule do not count.
    fn is_in_git_folder(&self, length: usize) -> bool {
        (self.first.max(1)..=length).any(|length| {
            is_git_folder_name(self.names[length - 1])
                || self.settings.git_dirs.contains(&self.ancestor(length))
        })
    }

    /// The ancestor of the path that has `length` components.
    fn ancestor(&self, length: usize) -> AbsPath {
        AbsPath::from_root(self.path.ancestor_keys().nth(self.names.len() - length).unwrap_or_default())
    }
}

impl HeldSettings {
    /// Whether a held path can start at an entry with this name once its folder is a git directory or a working tree.
    #[cfg(target_os = "linux")]
    pub(crate) fn is_anchored_name(&self, name: &OsStr) -> bool {
        let name = [fold_case(name)];
        entries_starting_with(&name[0]).any(|entry| entry.anchor == Anchor::GitDir)
            || self.script_entries().any(|entry| entry.overlap(&name).is_some())
    }

    fn script_entries(&self) -> impl Iterator<Item = HeldName<'_>> {
        self.work_tree_scripts.iter().map(|(path, reason)| HeldName {
            path,
            reason,
            anchor: Anchor::WorkTree,
        })
    }
}

pub fn has_dependency_folder(names: &[&OsStr]) -> bool {
    names.iter().any(|name| DEPENDENCY_FOLDERS.iter().any(|folder| name == folder))
}
