//! Decides whether a push is allowed.

use airlock_base::AbsPath;
use airlock_base::git::VerifiedObjects;
use serde::{Deserialize, Serialize};

use super::commands::{Push, RefUpdate};

const MAX_COMMIT_SIZE: u64 = 8 << 20;

/// What a session may do with a remote repository, besides fetching from it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GitAccess {
    /// Create refs, and add commits to branches.
    pub push: bool,
    /// Rewrite branches, and move tags.
    pub force: bool,
    /// Delete refs.
    pub delete: bool,
    /// Send push options, with which some servers merge a branch or make a repository public.
    pub options: bool,
}

/// Why a push is refused. Git prints the message after the name of the ref.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PushRefusal {
    /// The push deletes a ref.
    #[error("deleting is not allowed; ask the user to add `delete` to the route's `git` list")]
    Delete,
    /// The push drops commits from a branch, or moves a tag.
    #[error("forcing is not allowed; ask the user to add `force` to the route's `git` list")]
    Force,
    /// The push has options.
    #[error("push options are not allowed; ask the user to add `options` to the route's `git` list")]
    Options,
    /// No repository of the workspace has the new commit.
    #[error(
        "cannot tell whether this forces, as the workspace's repository lacks the commit; push from there"
    )]
    UnknownCommit,
    /// Reading the commits failed or took too long.
    #[error("cannot tell whether this forces: {0}; rebase onto the remote branch, and push again")]
    Unreadable(String),
}

impl GitAccess {
    /// Checks every command of `push`. The commits are read from the repositories at `git_dirs`, so this blocks.
    pub fn check(self, push: &Push, git_dirs: &[AbsPath]) -> Result<(), PushRefusal> {
        if push.has_capability("push-options") && !self.options {
            return Err(PushRefusal::Options);
        }
        let mut moved_branches = Vec::new();
        for update in &push.updates {
            if update.new.is_null() {
                if !self.delete {
                    return Err(PushRefusal::Delete);
                }
            } else if !self.force && !update.old.is_null() && update.old != update.new {
                if update.name.to_ascii_lowercase().starts_with(b"refs/tags/") {
                    return Err(PushRefusal::Force);
                }
                moved_branches.push(update);
            }
        }
        for git_dir in git_dirs {
            if !moved_branches.is_empty() {
                moved_branches = check_fast_forwards(moved_branches, git_dir)?;
            }
        }
        if moved_branches.is_empty() { Ok(()) } else { Err(PushRefusal::UnknownCommit) }
    }
}

/// Returns the updates whose new commit the repository at `git_dir` lacks.
fn check_fast_forwards<'a>(
    updates: Vec<&'a RefUpdate>,
    git_dir: &AbsPath,
) -> Result<Vec<&'a RefUpdate>, PushRefusal> {
    if !git_dir.is_dir() {
        return Ok(updates);
    }
    let unreadable = |error: std::io::Error| PushRefusal::Unreadable(error.to_string());
    let mut objects = VerifiedObjects::open(git_dir, MAX_COMMIT_SIZE).map_err(unreadable)?;
    let mut unknown = Vec::new();
    for update in updates {
        match objects.descends_from(update.new, update.old).map_err(unreadable)? {
            Some(true) => {}
            Some(false) => return Err(PushRefusal::Force),
            None => unknown.push(update),
        }
    }
    Ok(unknown)
}
