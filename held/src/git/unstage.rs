//! Removes a rejected version from git's index.

use std::io;

use airlock_base::AbsPath;
use airlock_base::git::{GitProcess, WorkTree};
use gix_hash::ObjectId;
use gix_object::{Kind, compute_hash};

use crate::content::Content;

/// If the index has `content` at `path`, gives it the entry of `HEAD` again. Returns whether `HEAD` has `content`.
pub fn unstage(work_tree: &WorkTree, path: &AbsPath, content: &Content) -> io::Result<bool> {
    if !work_tree.git_dir.join("index").exists() {
        return Ok(false);
    }
    let relative = path.relative_to(&work_tree.top);
    // Both listings start with the mode, and have the object's id at `position`.
    let entry = |arguments: &[&str], position: usize| -> io::Result<Option<(String, ObjectId)>> {
        let output = GitProcess::output(work_tree.git()?.args(arguments).arg("--").arg(relative))?;
        let fields: Vec<&[u8]> = output.split(u8::is_ascii_whitespace).collect();
        let id = fields.get(position).and_then(|id| ObjectId::from_hex(id).ok());
        Ok(id.map(|id| (String::from_utf8_lossy(fields[0]).into_owned(), id)))
    };
    let is_content = |(_, id): &(String, ObjectId)| {
        compute_hash(id.kind(), Kind::Blob, &content.bytes).is_ok_and(|hash| hash == *id)
    };
    let Some(staged) = entry(&["ls-files", "--stage"], 1)?.filter(is_content) else { return Ok(false) };
    let has_commit =
        !GitProcess::output(work_tree.git()?.args(["rev-parse", "--quiet", "--verify", "HEAD"]))?.is_empty();
    let committed = if has_commit { entry(&["ls-tree", "HEAD"], 2)? } else { None };
    let mut update = work_tree.git()?;
    update.args(["-c", "core.hooksPath=/dev/null", "update-index"]);
    match committed {
        Some(committed) if committed == staged => return Ok(true),
        Some((mode, id)) => update.args(["--cacheinfo", &mode, &id.to_string()]),
        None => update.args(["--force-remove", "--"]),
    };
    GitProcess::output(update.arg(relative)).map(|_| false)
}
