//! Finds the working tree around a held file, and which files git tracks there.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use airlock_base::AbsPath;
use airlock_sandbox::{open_regular, read_at_most};

use super::command::{GitProcess, git};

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
        let mut command = git(&self.git_dir)?;
        command.current_dir(&self.top).env("GIT_WORK_TREE", self.top.as_os_str());
        if let Some(index) = new_index.filter(|index| self.has_index(index)) {
            command.env("GIT_INDEX_FILE", index.as_os_str());
        }
        command.args(["ls-files", "-z", "--"]).args(paths.iter().map(|path| path.relative_to(&self.top)));
        let output = GitProcess::output(&mut command)?;
        Ok(output.split(|byte| *byte == 0).map(|path| self.top.join(OsStr::from_bytes(path))).collect())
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
