//! Measures a layer, and keeps it within its limit.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;

use airlock_base::AbsPath;
use rustix::fs::{Access, AtFlags, CWD, accessat};

use crate::entries::{children, open_to_owner, remove, status};

const BLOCK_SIZE: u64 = 512;
/// An empty file takes disk space too.
const MIN_ENTRY_SIZE: u64 = 512;
/// The size of a tree that is too deep to measure. It is over any limit.
const UNMEASURABLE: u64 = 1 << 50;

/// The disk space of the entry at `top`, with everything in it. No running sandbox may be able to change it.
pub fn measure(top: &AbsPath) -> io::Result<u64> {
    let (mut bytes, mut paths) = (0, vec![top.clone()]);
    while let Some(path) = paths.pop() {
        let metadata = match status(&path) {
            Err(error) if error.kind() == ErrorKind::InvalidFilename => return Ok(UNMEASURABLE),
            Ok(None) => continue,
            Ok(Some(metadata)) => metadata,
            Err(error) => return Err(error),
        };
        bytes += (metadata.blocks() * BLOCK_SIZE).max(MIN_ENTRY_SIZE);
        if metadata.is_dir() {
            let can_list =
                || accessat(CWD, &*path, Access::READ_OK | Access::EXEC_OK, AtFlags::EACCESS).is_ok();
            if metadata.mode() & 0o500 != 0o500 && !can_list() {
                open_to_owner(&path, &metadata)?;
            }
            paths.extend(children(&path)?);
        }
    }
    Ok(bytes)
}

/// Removes the largest entries of `tree` until it fits in `limit`. A program could not use a part of its cache, so
/// each entry is removed as a whole, except the `shared` folders and those above them.
///
/// Returns the remaining size, and the removed paths as sessions see them.
pub fn shrink(tree: &AbsPath, limit: u64, shared: &[AbsPath]) -> io::Result<(u64, Vec<AbsPath>)> {
    let (mut entries, mut unvisited) = (Vec::new(), children(tree)?);
    while let Some(stored) = unvisited.pop() {
        let path = AbsPath::from_root(stored.relative_to(tree));
        if shared.iter().any(|folder| folder.is_within(&path)) && stored.symlink_metadata()?.is_dir() {
            unvisited.extend(children(&stored)?);
        } else {
            entries.push((measure(&stored)?, path, stored));
        }
    }
    entries.sort();
    let mut total: u64 = entries.iter().fold(0, |total, (bytes, ..)| total.saturating_add(*bytes));
    let mut removed = Vec::new();
    while total > limit
        && let Some((bytes, path, stored)) = entries.pop()
    {
        remove(&stored)?;
        total = total.saturating_sub(bytes);
        removed.push(path);
    }
    Ok((total, removed))
}
