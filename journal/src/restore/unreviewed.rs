//! Keeps a restore from assembling a git directory that takes commands from a file which nobody has reviewed.
//!
//! A session may write `config` or `hooks` in any folder that is not a git directory at that moment. A restore mixes
//! states from different moments, so such a file could meet the entries that make its folder a git directory.

use std::collections::BTreeSet;
use std::io;
use std::time::SystemTime;

use airlock_base::AbsPath;

use super::plan::Plan;
use super::report::Reason;
use crate::git::MARKER_NAMES;

/// The entries of a git directory at or beneath which git finds commands, or another directory that has them.
const TRUSTED_NAMES: [&str; 9] = [
    "commondir",
    "config",
    "config.worktree",
    "hooks",
    "modules",
    "rebase-apply",
    "rebase-merge",
    "sequencer",
    "worktrees",
];

fn has_name_in(path: &AbsPath, names: &[&str]) -> bool {
    path.file_name().is_some_and(|name| names.iter().any(|other| name.eq_ignore_ascii_case(other)))
}

impl Plan<'_> {
    pub(super) fn leave_unreviewed_git_files(&mut self) -> io::Result<()> {
        let is_deciding =
            |path: &AbsPath| has_name_in(path, &TRUSTED_NAMES) || has_name_in(path, &MARKER_NAMES);
        let restored = self
            .steps
            .iter()
            .filter(|(path, step)| step.target.is_some() && !self.changes.git_dirs.is_named(path));
        let restored = Vec::from_iter(restored.map(|(path, _)| path.clone()));
        let deciding = restored.iter().flat_map(AbsPath::self_and_ancestors).filter(is_deciding);
        for folder in BTreeSet::from_iter(deciding.filter_map(|entry| entry.parent())) {
            let tree = &self.changes.contents.tree;
            let exists = |name: &str| Ok(tree.status(&folder.join(name))?.is_some());
            let will_exist = |name: &str| match self.steps.get(&folder.join(name)) {
                Some(step) => Ok(step.target.is_some()),
                None => exists(name),
            };
            if !is_git_dir(will_exist)? {
                continue;
            }
            let was_git_dir =
                MARKER_NAMES.iter().all(|name| self.changes.old_markers.contains(&folder.join(name)));
            let is_refused = |path: &&AbsPath, names: &[&str]| {
                path.self_and_ancestors()
                    .any(|entry| has_name_in(&entry, names) && entry.parent().as_ref() == Some(&folder))
            };
            let mut refused = Vec::from_iter(
                restored.iter().filter(|path| !was_git_dir && is_refused(path, &TRUSTED_NAMES)),
            );
            if !is_git_dir(exists)? && (!refused.is_empty() || self.keeps_newer_trusted_file(&folder)?) {
                refused.extend(restored.iter().filter(|path| is_refused(path, &MARKER_NAMES)));
            }
            refused.into_iter().for_each(|path| self.leave(path, Reason::WouldBeHeld));
        }
        Ok(())
    }

    /// Whether `folder` keeps a trusted entry that this session or a later one can have written.
    fn keeps_newer_trusted_file(&self, folder: &AbsPath) -> io::Result<bool> {
        let contents = &self.changes.contents;
        let started = humantime::parse_rfc3339(&contents.journal.meta.started).ok();
        let started =
            started.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok()).unwrap_or_default();
        let mut is_kept = false;
        contents.tree.walk(folder, &mut |path, _| {
            let is_trusted = path.parent().as_ref() != Some(folder) || has_name_in(path, &TRUSTED_NAMES);
            if let Some(status) =
                contents.tree.status(path)?.filter(|status| is_trusted && !status.is_folder())
            {
                is_kept |= !self.steps.contains_key(path)
                    && i128::from(status.changed) >= started.as_nanos() as i128 - CLOCK_SLACK;
            }
            Ok(is_trusted)
        })?;
        Ok(is_kept)
    }
}

/// File times come from a clock that can be behind by this many nanoseconds.
const CLOCK_SLACK: i128 = 10_000_000;

fn is_git_dir(exists: impl Fn(&str) -> io::Result<bool>) -> io::Result<bool> {
    Ok(exists("HEAD")? && (exists("commondir")? || (exists("objects")? && exists("refs")?)))
}
