//! Keeps a restore from making a git repository invalid, or from taking anything out of later commits.

use std::collections::BTreeMap;
use std::io;

use airlock_base::AbsPath;
use airlock_base::git::WorkTree;

use super::plan::Plan;
use super::report::Reason;
use crate::changes::{Change, GitSummary};
use crate::git::{GitPart, refs};

impl<'a> Plan<'a> {
    /// The selected changes in git directories, by repository.
    pub(super) fn repositories(&self) -> BTreeMap<&'a AbsPath, Vec<&'a Change>> {
        let mut repositories: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for change in self.selected.values().copied() {
            if let Some(git) = &change.git {
                repositories.entry(&git.repository).or_default().push(change);
            }
        }
        repositories
    }

    /// Objects are only ever added. Refs are restored together or not at all, because they describe one state. A new
    /// git directory is removed whole or not at all.
    pub(super) fn protect_repositories(&mut self) -> io::Result<()> {
        let mut removed_whole: Vec<&AbsPath> = Vec::new();
        for git_dir in self.new_git_dirs() {
            if self.request.force || self.has_only_own_files(&git_dir.path)? {
                removed_whole.push(&git_dir.path);
            } else if self.selected.contains_key(&git_dir.path) {
                self.leave_new_git_dir(git_dir);
            }
        }
        for (repository, mut changes) in self.repositories() {
            changes.retain(|change| !removed_whole.iter().any(|git_dir| change.path.is_within(git_dir)));
            for change in changes.iter().filter(|change| change.is_new_object()) {
                self.selected.remove(&change.path);
            }
            let conflicts =
                || changes.iter().filter(|change| change.is_conflict && part(change) == GitPart::Refs);
            if conflicts()
                .try_fold(false, |any, change| self.changes.is_packed_ref(change).map(|is| any || is))?
            {
                self.leave_repository(repository, &changes, Reason::RefsPacked);
            } else if !self.request.force
                && (conflicts().next().is_some() || self.would_remove_current_branch(&changes)?)
            {
                self.leave_repository(repository, &changes, Reason::RepositoryUsed);
            }
        }
        Ok(())
    }

    pub(super) fn leave_repository(&mut self, repository: &AbsPath, changes: &[&Change], reason: Reason) {
        for change in changes.iter().filter(|change| part(change) != GitPart::Objects) {
            self.selected.remove(&change.path);
            self.steps.remove(&change.path);
        }
        self.left_alone.insert(repository.clone(), reason);
    }

    /// The git directories that the session has created or moved, also those of submodules and linked working trees.
    fn new_git_dirs(&self) -> Vec<&'a Change> {
        let is_new_git_dir = |change: &&Change| {
            let is_folder = change.current.as_ref().is_some_and(|current| current.status.is_folder());
            let is_nested = || {
                part(change) == GitPart::Other
                    && self
                        .selected
                        .get(&change.path.join("HEAD"))
                        .is_some_and(|head| part(head) == GitPart::Refs)
            };
            change.old.is_none()
                && is_folder
                && change.git.as_ref().is_some_and(|git| git.repository == change.path || is_nested())
        };
        self.selected.values().copied().filter(is_new_git_dir).collect()
    }

    /// Whether the session has made everything in `git_dir`, and nobody has changed any of it.
    fn has_only_own_files(&self, git_dir: &AbsPath) -> io::Result<bool> {
        let mut is_own = true;
        self.changes.contents.tree.walk(git_dir, &mut |path, _| {
            is_own &= self.selected.get(path).is_some_and(|change| !change.is_conflict);
            Ok(is_own)
        })?;
        Ok(is_own)
    }

    /// Keeps a new git directory that somebody has used, with the working tree that was made for it. If the session has
    /// moved them here, nothing comes back at their old place.
    fn leave_new_git_dir(&mut self, git_dir: &'a Change) {
        let uses_it = |change: &&&Change| {
            let work_tree = || WorkTree::around(&change.path.parent()?.join("file"));
            change.path.is_named(".git")
                && work_tree().is_some_and(|work_tree| work_tree.git_dir == git_dir.path)
        };
        let tops = self
            .selected
            .values()
            .filter(uses_it)
            .filter_map(|change| self.selected.get(&change.path.parent()?));
        let folders = Vec::from_iter(tops.copied().filter(|top| top.old.is_none()).chain([git_dir]));
        let is_origin = |change: &&Change| {
            change
                .old
                .as_ref()
                .is_some_and(|(key, _)| folders.iter().any(|folder| folder.new_file == Some(*key)))
        };
        let kept = Vec::from_iter(self.changes.list.iter().filter(is_origin).chain(folders.iter().copied()));
        self.selected.retain(|path, _| !kept.iter().any(|folder| path.is_within(&folder.path)));
        self.left_alone.insert(git_dir.path.clone(), Reason::RepositoryUsed);
    }

    /// Whether somebody else has switched to a branch that the session has created, or uses a working tree on it.
    fn would_remove_current_branch(&self, changes: &[&Change]) -> io::Result<bool> {
        let contents = &self.changes.contents;
        let created =
            GitSummary::new(self.changes, changes)?.refs.into_iter().filter(|moved| moved.from.is_none());
        for branch in created.filter(|branch| branch.name.starts_with("refs/heads/")) {
            let change = self.selected.get(&branch.git_dir.join(&branch.name));
            // An undo keeps the modification time of a ref that it brings back, so the time of the change is used.
            let written =
                change.and_then(|change| change.new_file).map(|key| self.file(key).new.status.changed);
            // A repository without commits has had its `HEAD` all along.
            let main_head = contents.on_host(&branch.git_dir.join("HEAD"))?;
            let is_switched =
                main_head.zip(written).is_none_or(|(head, written)| head.status.modified > written);
            let mut heads = Vec::from_iter(is_switched.then(|| branch.git_dir.join("HEAD")));
            contents.tree.walk(&branch.git_dir.join("worktrees"), &mut |path, _| {
                heads.push(path.join("HEAD"));
                Ok(false)
            })?;
            for head in heads.into_iter().filter(|head| !self.selected.contains_key(head)) {
                if refs::target(&contents.read_regular(contents.on_host(&head)?.as_ref())?) == branch.name {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

pub(super) fn part(change: &Change) -> GitPart {
    change.git.as_ref().map_or(GitPart::Other, |git| git.part)
}
