//! What a restore does or has done, for a person to read.

use airlock_base::AbsPath;
use serde::{Serialize, Serializer};

use super::plan::{Action, Plan};
use crate::changes::{count, name_some};

/// What a restore does to a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    /// The path gets its old contents or its old mode.
    Restore,
    /// The path is removed.
    Remove,
    /// A file gets its old name.
    Move,
}

/// One path that a restore changes.
#[derive(Debug, Clone, Serialize)]
pub struct ListedStep {
    /// Relative to the workspace, if the path is in it. A folder's path ends with a slash.
    pub path: String,
    /// What happens to the path.
    pub action: Verb,
    /// Where a moved file is before the restore.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
}

/// Why a path is not restored.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    /// Restoring would discard somebody else's work.
    #[error("someone else has changed it since")]
    ChangedByOthers,
    /// The same, for a redo, to which the session's own later work counts too.
    #[error("it has been changed since the undo")]
    ChangedSinceUndo,
    /// Restoring would save somebody else's version of a `.env` file in the journal.
    #[error(
        "it has been changed since, and may have secrets that the journal must not save; move it away first"
    )]
    MayHaveSecrets,
    /// Git has mixed the session's refs with the others in one file.
    #[error("git has since packed the session's refs, so move its branches back with git itself")]
    RefsPacked,
    /// Somebody else has changed a repository's refs, which are restored together or not at all.
    #[error("someone else has used this repository since, so its branches and index stay as they are")]
    RepositoryUsed,
    /// The file that the session has moved here cannot have its old name back.
    #[error("it was moved here from {0}, which is left alone")]
    MovedFrom(String),
    /// The parent folder is absent, and is not being restored.
    #[error("its folder is gone")]
    FolderGone,
    /// A folder with other files in it has taken the place of a file.
    #[error("it is now a folder with other files in it")]
    FolderInUse,
    /// The journal lacks the old contents.
    #[error("its old contents are not saved")]
    NotSaved,
    /// The old refs or the old index would make the repository invalid.
    #[error("git has since removed the object {0}, which the old branches or the old index need")]
    ObjectMissing(String),
    /// The session wrote the file while its name was not held, and git would now take commands from it.
    #[error("it would become part of a git directory, without a review")]
    WouldBeHeld,
    /// A system call failed.
    #[error("{0}")]
    Failed(String),
}

impl Reason {
    /// Whether a forced restore would restore the path.
    pub fn yields_to_force(&self) -> bool {
        matches!(
            self,
            Self::ChangedByOthers | Self::ChangedSinceUndo | Self::RepositoryUsed | Self::FolderGone
        )
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// One path that a restore does not change, although it differs from its old state.
#[derive(Debug, Clone, Serialize)]
pub struct LeftAlone {
    /// Relative to the workspace, if the path is in it.
    pub path: String,
    /// Why it is not restored.
    pub why: Reason,
}

/// What a restore does or has done.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Report {
    /// The steps outside git's own directories.
    pub steps: Vec<ListedStep>,
    /// The number of steps in git's own directories.
    pub git_steps: usize,
    /// The paths that are not restored.
    pub left_alone: Vec<LeftAlone>,
    /// Sentences about the rest.
    pub notes: Vec<String>,
}

impl Report {
    /// Whether nothing is changed.
    pub fn has_no_steps(&self) -> bool {
        self.steps.is_empty() && self.git_steps == 0
    }

    /// The amount of work, such as "3 paths and 2 of git's own files".
    pub fn extent(&self) -> String {
        let in_git = format!("{} of git's own files", self.git_steps);
        match (self.steps.len(), self.git_steps) {
            (paths, 0) => count(paths, "path"),
            (0, _) => in_git,
            (paths, _) => format!("{} and {in_git}", count(paths, "path")),
        }
    }
}

impl Plan<'_> {
    pub fn report(&self) -> Report {
        let (changes, mut report) = (self.changes, Report::default());
        for (path, step) in &self.steps {
            let is_folder =
                step.target.as_ref().or(step.current.as_ref()).is_some_and(|state| state.status.is_folder());
            let (action, from) = match &step.action {
                Action::MoveAway => continue,
                _ if step.is_in_git => {
                    report.git_steps += usize::from(!is_folder);
                    continue;
                }
                Action::Remove => (Verb::Remove, None),
                Action::MoveFrom(source) => (Verb::Move, Some(changes.name(source))),
                Action::Keep | Action::Create | Action::LinkTo(_) => (Verb::Restore, None),
            };
            let path = changes.name(path) + if is_folder { "/" } else { "" };
            report.steps.push(ListedStep { path, action, from });
        }
        // One line stands for everything beneath a folder that is left alone for the same reason.
        let is_implied = |path: &AbsPath, why: &Reason| {
            path.ancestor_keys().skip(1).any(|folder| {
                self.left_alone.get(folder).is_some_and(|outer| outer == why || *why == Reason::FolderGone)
            })
        };
        let left_alone = self.left_alone.iter().filter(|(path, why)| !is_implied(path, why));
        report.left_alone =
            left_alone.map(|(path, why)| LeftAlone { path: changes.name(path), why: why.clone() }).collect();
        let unsaved = changes.unsaved_folders(&self.request.paths);
        report.notes.extend((!unsaved.is_empty()).then(|| {
            format!("left as it is, because it can be rebuilt and was not saved: {}", name_some(unsaved))
        }));
        let is_touched = |named: &&AbsPath| changes.list.iter().any(|change| change.path.is_within(named));
        if !self.request.paths.is_empty() && !self.request.paths.iter().any(|named| is_touched(&named)) {
            let names = name_some(self.request.paths.iter().map(|path| changes.name(path)));
            report.notes.push(format!(
                "no change of the session is recorded at {names}; check the path with `airlock diff`"
            ));
        }
        report.notes.extend(changes.damage_note());
        report
    }
}
