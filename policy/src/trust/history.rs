//! Finds an approved policy in git's history, for a checkout of a commit that does not have the file.

use std::io;

use airlock_base::git::{GitProcess, WorkTree};
use airlock_sandbox::Layer;

use super::store::Approval;
use crate::context::LaunchContext;
use crate::language::{FILE_NAMES, LoadedPolicy, ProjectPolicy};

/// The most versions of the file that are compared with the approval.
const MAX_VERSIONS: &str = "--max-count=50";

/// The workspace's policy as `approval` has it, if some commit has that file and the current commit has none.
///
/// A session can write the repository, so only the digest decides whether a version is the approved one.
pub fn find_approved(approval: &Approval, context: &LaunchContext) -> io::Result<Option<ProjectPolicy>> {
    for path in FILE_NAMES.map(|name| context.workspace.join(name)) {
        let Some(tree) = WorkTree::around(&path) else { continue };
        let name = path.relative_to(&tree.top);
        let git = |args: &[&str]| {
            GitProcess::output(tree.git()?.arg("--literal-pathspecs").args(args).arg("--").arg(name))
        };
        let commits = git(&["rev-list", "--all", MAX_VERSIONS])?;
        if commits.is_empty() || !git(&["ls-files"])?.is_empty() || !git(&["ls-tree", "HEAD"])?.is_empty() {
            continue;
        }
        for commit in String::from_utf8_lossy(&commits).lines() {
            let entry = git(&["ls-tree", commit])?;
            // The commit that has removed the file has no entry.
            let Some(blob) = String::from_utf8_lossy(&entry).split_whitespace().nth(2).map(str::to_owned)
            else {
                continue;
            };
            let bytes = GitProcess::output(tree.git()?.args(["cat-file", "blob", &blob]))?;
            // A version that is not a valid policy is not the approved one.
            if let Ok(loaded) = LoadedPolicy::parse(&path, bytes, Layer::Project, context)
                && loaded.digest() == approval.sha256
            {
                return Ok(Some(ProjectPolicy { path, loaded, shadows: None }));
            }
        }
    }
    Ok(None)
}
