//! Tells from its path which part of a repository a file is.

use std::ffi::OsStr;

use airlock_base::AbsPath;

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

impl GitFile {
    /// `git_dirs` are the git directories that were known at the launch, whatever they are called.
    pub fn at(path: &AbsPath, git_dirs: &[AbsPath]) -> Option<Self> {
        let is_git_dir = |folder: &AbsPath| folder.is_named(".git") || git_dirs.contains(folder);
        if !is_in_dot_git(path) && !git_dirs.iter().any(|git_dir| path.is_within(git_dir)) {
            return None;
        }
        let repository = path.self_and_ancestors().filter(is_git_dir).last()?;
        let names: Vec<&OsStr> = path.relative_to(&repository).iter().collect();
        let is_store =
            |name: &&OsStr| ["objects", "refs", "logs", "reftable"].iter().any(|store| name == store);
        let part = match names.iter().position(is_store).map(|position| &names[position..]) {
            Some([store, ..]) if *store == "objects" => GitPart::Objects,
            Some(rest) if rest.windows(2).any(|pair| pair[0] == "refs" && pair[1] == "remotes") => {
                GitPart::Other
            }
            Some(_) => GitPart::Refs,
            None if ["HEAD", "packed-refs", "shallow"].iter().any(|name| path.is_named(name)) => {
                GitPart::Refs
            }
            None => GitPart::Other,
        };
        Some(Self { repository, part })
    }
}

/// Whether one of the components of `path` is `.git`.
pub fn is_in_dot_git(path: &AbsPath) -> bool {
    path.is_named(".git") || memchr::memmem::find(path.as_os_str().as_encoded_bytes(), b"/.git/").is_some()
}
