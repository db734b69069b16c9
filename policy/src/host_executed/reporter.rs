//! Writes the note that lists the host-executed files that a session changed.

use airlock_base::AbsPath;
use airlock_sandbox::Access;
use serde::{Deserialize, Serialize};

use super::scanner::{Scanner, rebase};
use crate::context::{LaunchContext, display_relative_to};
use crate::language::Policy;

/// The most files that the note names.
const MAX_LISTED: usize = 50;

/// Reports the changed host-executed files. The launcher sends it to the daemon, because the launcher may have exited
/// long before the session ends.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ChangeReporter {
    /// Finds the changed files.
    pub scanner: Scanner,
    /// The files that are write-protected for the whole session. Only the user can have changed them, for example
    /// with `session allow --save`, so they are not reported.
    protected: Vec<AbsPath>,
    /// The note shows paths relative to this folder.
    cwd: AbsPath,
}

impl ChangeReporter {
    pub(crate) fn new(scanner: Scanner, policy: &Policy, context: &LaunchContext) -> Self {
        let is_writable =
            |path: &AbsPath| policy.paths_with(Access::ReadWrite).any(|writable| writable == path);
        let protected =
            policy.paths_with(Access::DenyWrite).filter(|path| !is_writable(path)).cloned().collect();
        Self { scanner, protected, cwd: context.cwd.clone() }
    }

    /// Updates all paths, in case the workspace was moved to `workspace` during the session.
    pub fn moved_to(mut self, workspace: &AbsPath) -> Self {
        let old_workspace = self.scanner.move_workspace(workspace);
        for path in self.protected.iter_mut().chain([&mut self.cwd]) {
            *path = rebase(path, &old_workspace, workspace);
        }
        self
    }

    /// Scans the workspace and returns the note, or `None` if there is nothing to report. The paths in
    /// `already_reported`, which other notes name, are left out.
    pub fn note(&self, already_reported: &[AbsPath]) -> Option<String> {
        let mut changed = self.scanner.changed_files();
        changed.retain(|path| !already_reported.contains(path));
        changed.retain(|path| !(self.protected.contains(path) && path.is_file()));
        if changed.is_empty() {
            return None;
        }
        // The shallowest come first, so that a session cannot push them off the list with many nested decoys.
        changed.sort_by_key(|path| path.iter().count());
        let mut names: Vec<String> =
            changed.iter().take(MAX_LISTED).map(|path| display_relative_to(&self.cwd, path)).collect();
        if changed.len() > MAX_LISTED {
            names.push(format!("and {} more", changed.len() - MAX_LISTED));
        }
        Some(format!(
            "created or changed during the session, and run or read as instructions by programs outside the sandbox: {}; \
             read them before you work here",
            names.join(", ")
        ))
    }
}
