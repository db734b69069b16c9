//! Finds the working tree around a held file, and which files git tracks there.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use airlock_base::AbsPath;
use airlock_sandbox::{open_regular, read_at_most};
use gix_hash::ObjectId;
use gix_object::{Kind, compute_hash};

use super::command::{GitProcess, git};
use crate::content::Content;

const MAX_POINTER_SIZE: u64 = 8 << 10;

/// A working tree, as the host's git sees it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkTree {
    pub top: AbsPath,
    /// The git directory that has the tree's index.
    pub git_dir: AbsPath,
    /// The git directory that has the objects and the refs.
    pub common_dir: AbsPath,
}

impl WorkTree {
    /// The innermost working tree that contains the file at `path`.
    pub fn around(path: &AbsPath) -> Option<Self> {
        let top = path
            .self_and_ancestors()
            .skip(1)
            .find(|folder| folder.join(".git").symlink_metadata().is_ok())?;
        let dot_git = top.join(".git");
        let git_dir = if dot_git.is_dir() { dot_git } else { read_pointer(&dot_git, b"gitdir:")? };
        let common_dir = read_pointer(&git_dir.join("commondir"), b"").unwrap_or_else(|| git_dir.clone());
        (!path.is_within(&git_dir) && git_dir.join("HEAD").exists()).then_some(Self {
            top,
            git_dir,
            common_dir,
        })
    }

    /// Those of `paths` that the index lists. `new_index` is used if it is about to become this tree's index.
    pub fn tracked(&self, paths: &[AbsPath], new_index: Option<&AbsPath>) -> io::Result<BTreeSet<AbsPath>> {
        Ok(self.index_entries(paths, new_index)?.into_keys().collect())
    }

    /// Whether git expects a file at `path`: the index lists it, and a sparse checkout does not leave it out.
    pub fn expects(&self, path: &AbsPath, new_index: Option<&AbsPath>) -> io::Result<bool> {
        Ok(self
            .index_entries(std::slice::from_ref(path), new_index)?
            .get(path)
            .is_some_and(|tag| *tag != b'S'))
    }

    /// Those of `paths` that the index lists, each with the letter that `git ls-files -t` gives it.
    fn index_entries(
        &self,
        paths: &[AbsPath],
        new_index: Option<&AbsPath>,
    ) -> io::Result<BTreeMap<AbsPath, u8>> {
        let mut command = self.git()?;
        if let Some(index) = new_index.filter(|index| self.has_index(index)) {
            command.env("GIT_INDEX_FILE", index.as_os_str());
        }
        command
            .args(["ls-files", "-t", "-z", "--"])
            .args(paths.iter().map(|path| path.relative_to(&self.top)));
        let output = GitProcess::output(&mut command)?;
        let entries = output.split(|byte| *byte == 0).filter_map(|entry| entry.split_first_chunk());
        Ok(entries.map(|([tag, _], path)| (self.top.join(OsStr::from_bytes(path)), *tag)).collect())
    }

    /// Those of `paths` that git would ignore if they were untracked. A name that git quotes is left out.
    pub fn ignored(&self, paths: &[AbsPath]) -> io::Result<BTreeSet<AbsPath>> {
        let mut command = self.git()?;
        command.args([
            "--no-literal-pathspecs",
            "-c",
            "core.quotePath=false",
            "check-ignore",
            "--no-index",
            "--",
        ]);
        let output = GitProcess::output(command.args(paths.iter().map(|path| path.as_os_str())))?;
        Ok(output
            .split(|byte| *byte == b'\n')
            .filter_map(|path| AbsPath::new(OsStr::from_bytes(path)))
            .collect())
    }

    /// If the index has `content` at `path`, gives it the entry of `HEAD` again. Returns whether `HEAD` has `content`.
    pub fn unstage(&self, path: &AbsPath, content: &Content) -> io::Result<bool> {
        if !self.git_dir.join("index").exists() {
            return Ok(false);
        }
        let relative = path.relative_to(&self.top);
        // Both listings start with the mode, and have the object's id at `position`.
        let entry = |arguments: &[&str], position: usize| -> io::Result<Option<(String, ObjectId)>> {
            let output = GitProcess::output(self.git()?.args(arguments).arg("--").arg(relative))?;
            let fields: Vec<&[u8]> = output.split(u8::is_ascii_whitespace).collect();
            let id = fields.get(position).and_then(|id| ObjectId::from_hex(id).ok());
            Ok(id.map(|id| (String::from_utf8_lossy(fields[0]).into_owned(), id)))
        };
        let is_content = |(_, id): &(String, ObjectId)| {
            compute_hash(id.kind(), Kind::Blob, &content.bytes).is_ok_and(|hash| hash == *id)
        };
        let Some(staged) = entry(&["ls-files", "--stage"], 1)?.filter(is_content) else { return Ok(false) };
        let has_commit =
            !GitProcess::output(self.git()?.args(["rev-parse", "--quiet", "--verify", "HEAD"]))?.is_empty();
        let committed = if has_commit { entry(&["ls-tree", "HEAD"], 2)? } else { None };
        let mut update = self.git()?;
        update.args(["-c", "core.hooksPath=/dev/null", "update-index"]);
        match committed {
            Some(committed) if committed == staged => return Ok(true),
            Some((mode, id)) => update.args(["--cacheinfo", &mode, &id.to_string()]),
            None => update.args(["--force-remove", "--"]),
        };
        GitProcess::output(update.arg(relative)).map(|_| false)
    }

    fn git(&self) -> io::Result<Command> {
        let mut command = git(&self.git_dir)?;
        command.current_dir(&self.top).env("GIT_WORK_TREE", self.top.as_os_str());
        Ok(command)
    }

    /// Whether the file `index` is in this tree's git directory.
    pub fn has_index(&self, index: &AbsPath) -> bool {
        index.parent().is_some_and(|folder| folder == self.git_dir)
    }
}

/// Reads the path that follows `prefix` in `file`, and resolves it.
fn read_pointer(file: &AbsPath, prefix: &[u8]) -> Option<AbsPath> {
    let text = read_at_most(open_regular(file)?, MAX_POINTER_SIZE).ok()?;
    let target = text.strip_prefix(prefix).map(<[u8]>::trim_ascii).filter(|target| !target.is_empty())?;
    file.parent()?.join(OsStr::from_bytes(target)).canonicalize().ok().and_then(AbsPath::new)
}
