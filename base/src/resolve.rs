//! Resolves a path one component at a time, and records the symlinks that were followed.
//!
//! `canonicalize` is not enough: a policy rule may name a path that does not exist, and a sandbox must be prevented
//! from replacing any of the symlinks.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path};

use crate::AbsPath;

/// The kernel's limit on the number of symlinks that one lookup follows.
const MAX_LINKS: usize = 40;

/// The type of the file at a path, or the reason that there is none.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PathKind {
    /// A folder.
    Dir,
    /// A file, a device or a named pipe.
    File,
    /// A Unix socket.
    Socket,
    /// A symlink. Only an intermediate lookup has this kind, and never a [`Resolved`] path.
    Link,
    /// The path does not exist.
    Absent {
        /// The shortest prefix of the path that does not exist.
        from: AbsPath,
    },
    /// The path cannot be looked up: another user's folder denies access, a name is too long, or symlinks form a loop.
    Unreachable,
    /// An ancestor that this user owns denies access. The user, or a sandbox, could change its mode to allow access.
    Locked {
        /// The ancestor that denies access.
        folder: AbsPath,
    },
}

impl PathKind {
    /// Whether the path exists, so that it can be the source or the target of a mount.
    pub fn exists(&self) -> bool {
        matches!(self, Self::Dir | Self::File | Self::Socket)
    }
}

/// A symlink that was followed while resolving a path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Link {
    /// The path of the symlink itself.
    pub path: AbsPath,
    /// The symlink's content, as `readlink` returns it.
    pub target: OsString,
    /// Whether the symlink is the path's last component, and not one of its ancestors.
    pub is_last: bool,
}

/// The result of resolving a path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resolved {
    /// The path without symlinks or `..`.
    pub target: AbsPath,
    /// The type of the file at `target`.
    pub kind: PathKind,
    /// The links that were followed, in order.
    pub links: Vec<Link>,
}

/// Resolves `path` as far as the file system allows.
pub fn resolve(path: &AbsPath) -> io::Result<Resolved> {
    resolve_with(path, &mut LookupCache::new())
}

/// The results of earlier lookups. Caching pays off because a policy's paths share most of their ancestors.
pub type LookupCache = HashMap<AbsPath, PathKind>;

/// Like [`resolve`], but makes system calls only for the paths that are not in `cache`.
pub fn resolve_with(path: &AbsPath, cache: &mut LookupCache) -> io::Result<Resolved> {
    // Fast path: the parent is already resolved, so only the last component needs a lookup.
    if let Some((parent, name)) = path.parent().zip(path.file_name())
        && cache.get(&parent) == Some(&PathKind::Dir)
    {
        let kind = cached_lookup(&parent, path, cache)?;
        if kind != PathKind::Link {
            return Ok(Resolved { target: parent.join(name), kind, links: Vec::new() });
        }
    }
    resolve_from_root(path, cache)
}

fn resolve_from_root(path: &AbsPath, cache: &mut LookupCache) -> io::Result<Resolved> {
    let mut current = AbsPath::from_root("/");
    let mut kind = PathKind::Dir;
    let mut links = Vec::new();
    // A stack, with the next component on top.
    let mut remaining = reversed_components(path);
    while let Some(name) = remaining.pop() {
        if name == ".." {
            current = current.parent().unwrap_or(current);
            let has_left_absent_part = matches!(&kind, PathKind::Absent { from } if !current.is_within(from));
            if has_left_absent_part || kind.exists() {
                kind = PathKind::Dir;
            }
            continue;
        }
        let next = current.join(&name);
        if kind.exists() {
            kind = cached_lookup(&current, &next, cache)?;
        }
        if kind == PathKind::Link && links.len() == MAX_LINKS {
            kind = PathKind::Unreachable;
        }
        if kind != PathKind::Link {
            current = next;
            continue;
        }
        let link_target = fs::read_link(&next)?;
        let is_last = remaining.is_empty();
        remaining.extend(reversed_components(&link_target));
        if link_target.is_absolute() {
            current = AbsPath::from_root("/");
        }
        links.push(Link { path: next, target: link_target.into(), is_last });
        kind = PathKind::Dir;
    }
    Ok(Resolved { target: current, kind, links })
}

/// Returns the names and `..` components of `path`, last first.
fn reversed_components(path: &Path) -> Vec<OsString> {
    path.components()
        .rev()
        .filter(|component| matches!(component, Component::Normal(_) | Component::ParentDir))
        .map(|component| component.as_os_str().to_owned())
        .collect()
}

fn cached_lookup(parent: &AbsPath, path: &AbsPath, cache: &mut LookupCache) -> io::Result<PathKind> {
    if let Some(kind) = cache.get(path) {
        return Ok(kind.clone());
    }
    let kind = lookup(parent, path)?;
    cache.insert(path.clone(), kind.clone());
    Ok(kind)
}

/// Finds the kind of `path`, without following a symlink in its last component.
fn lookup(parent: &AbsPath, path: &AbsPath) -> io::Result<PathKind> {
    match fs::symlink_metadata(path).map(|metadata| metadata.file_type()) {
        Ok(file_type) if file_type.is_symlink() => Ok(PathKind::Link),
        Ok(file_type) if file_type.is_dir() => Ok(PathKind::Dir),
        Ok(file_type) if file_type.is_socket() => Ok(PathKind::Socket),
        Ok(_) => Ok(PathKind::File),
        Err(error) => match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(PathKind::Absent { from: path.clone() }),
            ErrorKind::PermissionDenied if is_owned_by_user(parent)? => {
                Ok(PathKind::Locked { folder: parent.clone() })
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

    fn sample_tree() -> (tempfile::TempDir, AbsPath) {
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
        let (_dir, root) = sample_tree();
        for path in ["real/file", "short", "short/up", "short/../file", "short/../../short/./up"] {
            let resolved = resolve(&root.join(path)).unwrap();
            assert_eq!(*resolved.target, root.join(path).canonicalize().unwrap(), "{path}");
            assert!(resolved.kind.exists());
        }
    }

    #[test]
    fn only_a_link_in_the_last_component_is_marked_as_last() {
        let (_dir, root) = sample_tree();
        let links = resolve(&root.join("short/up")).unwrap().links;
        let followed: Vec<_> = links.into_iter().map(|link| (link.path, link.is_last)).collect();
        assert_eq!(followed, [(root.join("short"), false), (root.join("real/deep/up"), true)]);
    }

    #[test]
    fn a_dangling_link_resolves_to_its_absent_target() {
        let (_dir, root) = sample_tree();
        let resolved = resolve(&root.join("dangling")).unwrap();
        assert_eq!(resolved.target, root.join("nowhere/else"));
        assert_eq!(resolved.kind, PathKind::Absent { from: root.join("nowhere") });
    }

    #[test]
    fn dot_dot_after_an_absent_folder_resumes_the_lookup() {
        let (_dir, root) = sample_tree();
        assert_eq!(resolve(&root.join("absent/../short/up")).unwrap().target, root.join("real/file"));
    }

    #[test]
    fn a_loop_is_unreachable() {
        let (_dir, root) = sample_tree();
        assert_eq!(resolve(&root.join("loop")).unwrap().kind, PathKind::Unreachable);
    }
}
