//! Keeps a restore from making a git repository invalid, or from taking anything out of later commits.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use airlock_base::AbsPath;
use airlock_base::git::{GitProcess, git};

use super::plan::Plan;
use super::report::Reason;
use crate::changes::{Change, GitSummary};
use crate::file::Kind;
use crate::git::{GitPart, index, refs};
use crate::log::{Digest, RestoreKind, Snapshot};

/// The entries from which git takes commands, in a folder that it accepts as a git directory.
const TRUSTED_NAMES: [&str; 4] = ["config", "config.worktree", "commondir", "hooks"];

impl<'a> Plan<'a> {
    /// The selected changes in git directories, by repository.
    fn repositories(&self) -> BTreeMap<&'a AbsPath, Vec<&'a Change>> {
        let mut repositories: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for change in self.selected.values().copied() {
            if let Some(git) = &change.git {
                repositories.entry(&git.repository).or_default().push(change);
            }
        }
        repositories
    }

    /// Objects are only ever added. Refs are restored together or not at all, because they describe one state.
    pub(super) fn protect_repositories(&mut self) -> io::Result<()> {
        for (repository, changes) in self.repositories() {
            let is_new = changes.iter().any(|change| {
                change.path == *repository
                    && change.old.is_none()
                    && change.current.as_ref().is_some_and(|current| current.status.is_folder())
            });
            if is_new {
                if !self.request.force && !self.has_only_own_files(repository)? {
                    changes.iter().for_each(|change| _ = self.selected.remove(&change.path));
                    self.leave(repository, Reason::RepositoryUsed);
                }
                continue;
            }
            changes
                .iter()
                .filter(|change| change.is_new_object())
                .for_each(|change| _ = self.selected.remove(&change.path));
            let has_conflict =
                changes.iter().any(|change| change.is_conflict && part(change) == GitPart::Refs);
            if !self.request.force && (has_conflict || self.would_remove_current_branch(&changes)?) {
                self.leave_repository(repository, &changes, Reason::RepositoryUsed);
            }
        }
        Ok(())
    }

    /// Call this once the old objects are back. Leaves out each repository whose old state needs a pruned object.
    pub(super) fn check_objects(&mut self) -> io::Result<()> {
        for (repository, changes) in self.repositories() {
            for (git_dir, objects) in self.needed_objects(&changes)? {
                if let Some(missing) = first_missing(&git_dir, &objects) {
                    self.leave_repository(repository, &changes, Reason::ObjectMissing(missing));
                }
            }
        }
        Ok(())
    }

    /// Each state that a session left was judged when it was made. A partial restore mixes two such states, so a
    /// folder could get an old `config` of the session's while it keeps what makes it a git directory.
    pub(super) fn keep_unreviewed_git_files(&mut self) -> io::Result<()> {
        if self.request.kind == RestoreKind::Undo && self.request.checkpoint.is_none() {
            return Ok(());
        }
        let is_marker = |path: &AbsPath| ["HEAD", "objects", "refs"].iter().any(|name| path.is_named(name));
        let is_trusted = |path: &AbsPath| TRUSTED_NAMES.iter().any(|name| path.is_named(name));
        let restored = self.steps.iter().filter(|(_, step)| step.target.is_some() && !step.is_in_git);
        let candidates = restored.flat_map(|(path, _)| [Some(path.clone()), path.parent()]).flatten();
        let folders: BTreeSet<AbsPath> = candidates
            .filter(|path| is_marker(path) || is_trusted(path))
            .filter_map(|path| path.parent())
            .collect();
        for folder in folders {
            let will_exist = |name: &str| match self.steps.get(&folder.join(name)) {
                Some(step) => Ok(step.target.is_some()),
                None => self.changes.contents.tree.status(&folder.join(name)).map(|status| status.is_some()),
            };
            let is_git_dir = will_exist("HEAD")?
                && (will_exist("commondir")? || (will_exist("objects")? && will_exist("refs")?));
            let decides = |path: &AbsPath| {
                let name = path.relative_to(&folder).iter().next().filter(|_| path.is_beneath(&folder));
                name.map(|name| folder.join(name))
                    .is_some_and(|entry| is_trusted(&entry) || (is_marker(&entry) && entry == *path))
            };
            let deciding = || self.changes.list.iter().filter(|change| decides(&change.path));
            if is_git_dir && deciding().any(|change| !self.steps.contains_key(&change.path)) {
                for change in
                    Vec::from_iter(deciding().filter(|change| self.steps.contains_key(&change.path)))
                {
                    self.leave(&change.path, Reason::WouldBeHeld);
                }
            }
        }
        Ok(())
    }

    fn leave_repository(&mut self, repository: &AbsPath, changes: &[&Change], reason: Reason) {
        for change in changes.iter().filter(|change| part(change) != GitPart::Objects) {
            self.selected.remove(&change.path);
            self.steps.remove(&change.path);
        }
        self.left_alone.insert(repository.clone(), reason);
    }

    /// Whether the session has made everything in `repository`, and nobody has changed any of it.
    fn has_only_own_files(&self, repository: &AbsPath) -> io::Result<bool> {
        let mut is_own = true;
        self.changes.contents.tree.walk(repository, &mut |path, _| {
            is_own &= self.selected.get(path).is_some_and(|change| !change.is_conflict);
            Ok(is_own)
        })?;
        Ok(is_own)
    }

    /// Whether somebody else has switched to a branch that the session has created.
    fn would_remove_current_branch(&self, changes: &[&Change]) -> io::Result<bool> {
        let contents = &self.changes.contents;
        let created =
            GitSummary::new(self.changes, changes)?.refs.into_iter().filter(|moved| moved.from.is_none());
        for branch in created.filter(|branch| branch.name.starts_with("refs/heads/")) {
            let mut heads = vec![branch.git_dir.join("HEAD")];
            contents.tree.walk(&branch.git_dir.join("worktrees"), &mut |path, _| {
                heads.push(path.join("HEAD"));
                Ok(false)
            })?;
            for head in heads.into_iter().filter(|head| !self.selected.contains_key(head)) {
                // A repository without commits has had this `HEAD` all along.
                let is_newer = |state: &Snapshot| {
                    let branch_file = self.selected.get(&branch.git_dir.join(&branch.name));
                    branch_file
                        .and_then(|change| change.new.as_ref())
                        .is_none_or(|new| state.status.modified > new.status.modified)
                };
                let text = self.read(contents.on_host(&head)?.filter(is_newer).as_ref())?;
                if refs::target(&text) == branch.name {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// The objects that the old refs and the old index name, and that the current ones do not, by git directory.
    fn needed_objects(&self, changes: &[&Change]) -> io::Result<BTreeMap<AbsPath, BTreeSet<String>>> {
        let mut needed: BTreeMap<AbsPath, BTreeSet<String>> = BTreeMap::new();
        for moved in GitSummary::new(self.changes, changes)?.refs {
            needed.entry(moved.git_dir).or_default().extend(moved.from.filter(|id| refs::is_object_id(id)));
        }
        for change in
            changes.iter().filter(|change| Digest::ignores_size(&change.path) && !change.has_same_bytes)
        {
            let (old, current) = (self.read(change.old_state())?, self.read(change.current.as_ref())?);
            let [old, current] = [&old, &current].map(|bytes| index::entries(bytes).unwrap_or_default());
            let staged: BTreeSet<&[u8]> = current.iter().map(|entry| entry.object).collect();
            let objects = old.iter().filter(|entry| !entry.is_submodule() && !staged.contains(entry.object));
            if let Some(git_dir) = change.path.parent() {
                needed.entry(git_dir).or_default().extend(objects.map(|entry| hex::encode(entry.object)));
            }
        }
        needed.retain(|_, objects| !objects.is_empty());
        Ok(needed)
    }

    /// The contents of a regular file. Anything else counts as empty.
    fn read(&self, state: Option<&Snapshot>) -> io::Result<Vec<u8>> {
        let Some(file) = state.filter(|state| state.status.kind == Kind::File) else { return Ok(Vec::new()) };
        Ok(self.changes.contents.read(file, index::MAX_SIZE)?.unwrap_or_default())
    }
}

pub(super) fn part(change: &Change) -> GitPart {
    change.git.as_ref().map_or(GitPart::Other, |git| git.part)
}

/// If git cannot answer, the session has broken the repository, and restoring it can only help.
fn first_missing(git_dir: &AbsPath, objects: &BTreeSet<String>) -> Option<String> {
    let input: String = objects.iter().map(|id| format!("{id}\n")).collect();
    let output =
        GitProcess::output_for(git(git_dir).ok()?.args(["cat-file", "--batch-check"]), input.as_bytes())
            .ok()?;
    String::from_utf8_lossy(&output).lines().find_map(|line| Some(line.strip_suffix(" missing")?.to_owned()))
}
