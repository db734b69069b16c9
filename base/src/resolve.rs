//! Follows a path through its symlinks, one name at a time, and keeps what it met on the way.
//!
//! `canonicalize` is not enough: a rule may name something absent, and each link on the way is
//! itself something that a sandbox must not replace.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path};

use crate::AbsPath;

/// The kernel's own limit on the links that one lookup follows.
const MAX_LINKS: usize = 40;

/// What stands at the end of a path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PathKind {
    /// A folder.
    Dir,
    /// A file, a device or a named pipe.
    File,
    /// A Unix socket.
    Socket,
    /// A symlink. Never the end of a resolved path; it describes a link met on the way.
    Link,
    /// Nothing.
    Absent {
        /// The first name on the way that does not exist.
        from: AbsPath,
    },
    /// Nothing can be reached: a folder of another user is closed, or the links form a loop.
    Unreachable,
    /// A folder of this user on the way is closed. Its owner can open it again.
    Locked {
        /// That folder.
        folder: AbsPath,
    },
}

impl PathKind {
    /// Whether there is something to mount, or to mount on.
    pub fn exists(&self) -> bool {
        matches!(self, Self::Dir | Self::File | Self::Socket)
    }
}

/// A symlink met on the way.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Link {
    /// Where the link is.
    pub path: AbsPath,
    /// Its text.
    pub target: OsString,
    /// Whether it stands for the whole path, not for a folder above it.
    pub is_last: bool,
}

/// Where a path leads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resolved {
    /// The path without symlinks or `..`.
    pub target: AbsPath,
    /// What is there.
    pub kind: PathKind,
    /// The links that were followed, in order.
    pub links: Vec<Link>,
}

/// Resolves `path` as far as the file system allows.
pub fn resolve(path: &AbsPath) -> io::Result<Resolved> {
    resolve_with(path, &mut LookupCache::new())
}

/// What earlier lookups found. A policy's paths share most of their folders.
pub type LookupCache = HashMap<AbsPath, PathKind>;

/// Resolves `path`, asking the kernel only about what is not in `seen`.
pub fn resolve_with(path: &AbsPath, seen: &mut LookupCache) -> io::Result<Resolved> {
    if let Some((folder, name)) = path.parent().zip(path.file_name())
        && seen.get(&folder) == Some(&PathKind::Dir)
        && let kind = look(&folder, path, seen)?
        && kind != PathKind::Link
    {
        return Ok(Resolved { target: folder.join(name), kind, links: Vec::new() });
    }
    let mut at = AbsPath::from_root("/");
    let mut kind = PathKind::Dir;
    let mut links = Vec::new();
    let mut ahead = names_reversed(path);
    while let Some(name) = ahead.pop() {
        if name == ".." {
            at = at.parent().unwrap_or(at);
            if matches!(&kind, PathKind::Absent { from } if !at.is_within(from)) || kind.exists() {
                kind = PathKind::Dir;
            }
            continue;
        }
        let next = at.join(&name);
        if kind.exists() {
            kind = look(&at, &next, seen)?;
        }
        if kind == PathKind::Link && links.len() == MAX_LINKS {
            kind = PathKind::Unreachable;
        }
        if kind != PathKind::Link {
            at = next;
            continue;
        }
        let to = fs::read_link(&next)?;
        let is_last = ahead.is_empty();
        ahead.extend(names_reversed(&to));
        if to.is_absolute() {
            at = AbsPath::from_root("/");
        }
        links.push(Link { path: next, target: to.into(), is_last });
        kind = PathKind::Dir;
    }
    Ok(Resolved { target: at, kind, links })
}

fn names_reversed(path: &Path) -> Vec<OsString> {
    let names = path.components().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
    names.rev().map(|part| part.as_os_str().to_owned()).collect()
}

fn look(folder: &AbsPath, path: &AbsPath, seen: &mut LookupCache) -> io::Result<PathKind> {
    if let Some(kind) = seen.get(path) {
        return Ok(kind.clone());
    }
    inspect(folder, path).inspect(|kind| drop(seen.insert(path.clone(), kind.clone())))
}

fn inspect(folder: &AbsPath, path: &AbsPath) -> io::Result<PathKind> {
    match fs::symlink_metadata(path).map(|kind| kind.file_type()) {
        Ok(kind) if kind.is_symlink() => Ok(PathKind::Link),
        Ok(kind) if kind.is_dir() => Ok(PathKind::Dir),
        Ok(kind) if kind.is_socket() => Ok(PathKind::Socket),
        Ok(_) => Ok(PathKind::File),
        Err(error) => match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(PathKind::Absent { from: path.clone() }),
            ErrorKind::PermissionDenied if is_owned_by_user(folder)? => {
                Ok(PathKind::Locked { folder: folder.clone() })
            }
            ErrorKind::PermissionDenied | ErrorKind::InvalidFilename => Ok(PathKind::Unreachable),
            _ => Err(error),
        },
    }
}

/// Whether this user owns `path`, and so could change its mode from inside a sandbox.
pub fn is_owned_by_user(path: &Path) -> io::Result<bool> {
    Ok(fs::symlink_metadata(path)?.uid() == rustix::process::geteuid().as_raw())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn tree() -> (tempfile::TempDir, AbsPath) {
        let dir = tempfile::tempdir().unwrap();
        let root = AbsPath::from_root(dir.path().canonicalize().unwrap());
        fs::create_dir_all(root.join("real/deep")).unwrap();
        fs::write(root.join("real/file"), "").unwrap();
        symlink("real/deep", root.join("short")).unwrap();
        symlink("../file", root.join("real/deep/up")).unwrap();
        symlink("nowhere/else", root.join("dangling")).unwrap();
        symlink("loop", root.join("loop")).unwrap();
        (dir, root)
    }

    #[test]
    fn agrees_with_the_kernel_on_paths_that_exist() {
        let (_dir, root) = tree();
        for path in ["real/file", "short", "short/up", "short/../file", "short/../../short/./up"] {
            let resolved = resolve(&root.join(path)).unwrap();
            assert_eq!(*resolved.target, root.join(path).canonicalize().unwrap(), "{path}");
            assert!(resolved.kind.exists());
        }
    }

    #[test]
    fn tells_a_link_to_the_path_from_a_link_to_a_folder_above_it() {
        let (_dir, root) = tree();
        let links = resolve(&root.join("short/up")).unwrap().links;
        let met: Vec<_> = links.into_iter().map(|link| (link.path, link.is_last)).collect();
        assert_eq!(met, [(root.join("short"), false), (root.join("real/deep/up"), true)]);
    }

    #[test]
    fn a_dangling_link_leads_to_its_absent_target() {
        let (_dir, root) = tree();
        let resolved = resolve(&root.join("dangling")).unwrap();
        assert_eq!(resolved.target, root.join("nowhere/else"));
        assert_eq!(resolved.kind, PathKind::Absent { from: root.join("nowhere") });
    }

    #[test]
    fn leaving_an_absent_folder_resumes_the_lookup() {
        let (_dir, root) = tree();
        assert_eq!(resolve(&root.join("absent/../short/up")).unwrap().target, root.join("real/file"));
    }

    #[test]
    fn a_loop_is_unreachable() {
        let (_dir, root) = tree();
        assert_eq!(resolve(&root.join("loop")).unwrap().kind, PathKind::Unreachable);
    }
}
