//! The checks of a repository that need its old objects to be back.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use airlock_base::AbsPath;
use airlock_base::git::{GitProcess, git};

use super::plan::{Action, Plan};
use super::report::Reason;
use crate::changes::{Change, GitSummary};
use crate::git::{index, refs};
use crate::log::{Content, Digest, Snapshot};

impl Plan<'_> {
    /// Leaves out each repository whose old state needs a pruned object.
    pub(super) fn check_objects(&mut self) -> io::Result<()> {
        for (repository, changes) in self.repositories() {
            for (git_dir, objects) in self.needed_objects(&changes)? {
                if let Some(missing) = first_missing(&git_dir, &objects) {
                    self.leave_repository(repository, &changes, Reason::ObjectMissing(missing));
                }
            }
            changes
                .iter()
                .filter(|change| change.is_shallow_list())
                .try_for_each(|change| self.keep_shallow_commits(change))?;
        }
        Ok(())
    }

    /// The commits of a shallow fetch are kept, so git must still know that their parents are absent.
    fn keep_shallow_commits(&mut self, change: &Change) -> io::Result<()> {
        let git_dir = change.path.parent().filter(|git_dir| !self.steps.contains_key(git_dir));
        let (Some(git_dir), Some(current), Some(step)) =
            (git_dir, &change.current, self.steps.get_mut(&change.path))
        else {
            return Ok(());
        };
        let read = |state| {
            self.changes
                .contents
                .read_regular(state)
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        let (mut list, current_list) = (read(change.old_state())?, read(Some(current))?);
        let added = current_list.lines().filter(|id| refs::is_object_id(id) && !list.contains(id));
        let kept: String =
            added.filter(|id| lacks_parent(&git_dir, id)).map(|id| format!("{id}\n")).collect();
        list += &kept;
        if BTreeSet::from_iter(list.lines()) == BTreeSet::from_iter(current_list.lines()) {
            self.steps.remove(&change.path);
        } else if !kept.is_empty() {
            let target =
                Snapshot { content: Some(Content::Inline(list.into_bytes())), ..current.status.into() };
            (step.action, step.target, step.rewrites) = (Action::Create, Some(target), false);
        }
        Ok(())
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
            let (old, current) = (
                self.changes.contents.read_regular(change.old_state())?,
                self.changes.contents.read_regular(change.current.as_ref())?,
            );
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
}

/// Git's output, or `None` if it cannot answer. The session has broken the repository then, and restoring can only
/// help.
fn ask_git(git_dir: &AbsPath, arguments: &[&str], input: &str) -> Option<String> {
    let output = GitProcess::output_for(git(git_dir).ok()?.args(arguments), input.as_bytes()).ok()?;
    Some(String::from_utf8_lossy(&output).into_owned())
}

fn first_missing(git_dir: &AbsPath, objects: &BTreeSet<String>) -> Option<String> {
    let input: String = objects.iter().map(|id| format!("{id}\n")).collect();
    let output = (!input.is_empty()).then(|| ask_git(git_dir, &["cat-file", "--batch-check"], &input))??;
    output.lines().find_map(|line| Some(line.strip_suffix(" missing")?.to_owned()))
}

fn lacks_parent(git_dir: &AbsPath, commit: &str) -> bool {
    let text = ask_git(git_dir, &["cat-file", "commit", commit], "").unwrap_or_default();
    let parents =
        text.lines().take_while(|line| !line.is_empty()).filter_map(|line| line.strip_prefix("parent "));
    first_missing(git_dir, &parents.map(str::to_owned).collect()).is_some()
}
