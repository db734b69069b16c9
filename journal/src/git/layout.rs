//! Tells from its path which part of a repository a file is.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use airlock_base::AbsPath;

/// A folder that has these three entries is a git directory, whatever it is called.
pub const MARKER_NAMES: [&str; 3] = ["HEAD", "objects", "refs"];

/// An entry of a git directory, or the directory itself.
pub struct GitFile {
    /// The outermost git directory around the entry. It includes those of submodules and of linked working trees.
    pub repository: AbsPath,
    pub part: GitPart,
}

/// The parts of a repository that an undo treats differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GitPart {
    /// Objects and packs. Any later commit can need them.
    Objects,
    /// A file that says which commit a branch, a tag or `HEAD` is at, or was at.
    Refs,
    /// Everything else, such as the index, the configuration and remote-tracking branches.
    Other,
}

/// The git directories that are not called `.git`.
#[derive(Default)]
pub struct GitDirs {
    /// Those that were known at the launch.
    pub at_launch: Vec<AbsPath>,
    /// Those that only their entries show to be git directories. A session can create such entries among source files,
    /// so only objects and refs count as git's own there.
    pub bare: BTreeSet<AbsPath>,
}

impl GitDirs {
    pub fn classify(&self, path: &AbsPath) -> Option<GitFile> {
        if self.is_named(path) {
            let is_git_dir = |folder: &AbsPath| folder.is_named(".git") || self.at_launch.contains(folder);
            let repository = path.self_and_ancestors().filter(is_git_dir).last()?;
            return Some(GitFile { part: part_of(path, &repository), repository });
        }
        let repository =
            self.bare.get(path.ancestor_keys().find(|folder| self.bare.contains(*folder))?)?.clone();
        let part = part_of(path, &repository);
        (part != GitPart::Other || *path == repository).then_some(GitFile { repository, part })
    }

    /// Whether `path` is in a folder that is a git directory by its name alone.
    pub fn is_named(&self, path: &AbsPath) -> bool {
        is_in_dot_git(path) || self.at_launch.iter().any(|git_dir| path.is_within(git_dir))
    }
}

fn part_of(path: &AbsPath, repository: &AbsPath) -> GitPart {
    let names: Vec<&OsStr> = path.relative_to(repository).iter().collect();
    let is_store = |name: &&OsStr| ["objects", "refs", "logs", "reftable"].iter().any(|store| name == store);
    match names.iter().position(is_store).map(|position| &names[position..]) {
        Some([store, ..]) if *store == "objects" => GitPart::Objects,
        Some(rest) if rest.windows(2).any(|pair| pair[0] == "refs" && pair[1] == "remotes") => GitPart::Other,
        Some(_) => GitPart::Refs,
        None if ["HEAD", "packed-refs", "shallow"].iter().any(|name| path.is_named(name)) => GitPart::Refs,
        None => GitPart::Other,
    }
}

/// Whether one of the components of `path` is `.git`.
pub fn is_in_dot_git(path: &AbsPath) -> bool {
    path.is_named(".git") || memchr::memmem::find(path.as_os_str().as_encoded_bytes(), b"/.git/").is_some()
}
