//! Checks the finished mounts against the kernel's mount table.

use std::collections::{BTreeMap, HashMap};

use airlock_base::{AbsPath, Context};

use crate::error::SetupError;
use crate::sys::linux::mount::{AttachedMount, mount_id, open_path};
use crate::sys::mount_table::{MountEntry, MountTable};

/// How to treat a writable mount that another mount covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CoveredMounts {
    /// The mount is checked like any other.
    Check,
    /// The mount is ignored. Bubblewrap does not make covered mounts read-only.
    Ignore,
}

/// A difference between the expected mounts and the actual mounts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
enum Mismatch {
    #[error("another mount covers it")]
    Covered,
    #[error("mountinfo does not list it")]
    Missing,
    #[error("mountinfo lists it elsewhere")]
    Misplaced,
    #[error("it is writable, and the plan says otherwise")]
    Writable,
}

/// Checks that each expected mount is the topmost mount at its path, and that nothing is writable unless expected.
pub fn verify_mounts(
    expected: &BTreeMap<AbsPath, AttachedMount>,
    covered: CoveredMounts,
) -> Result<(), SetupError> {
    let operation = |path: &AbsPath| format!("verify the mount at {path}");
    for (path, mount) in expected {
        let topmost_id =
            open_path(path).and_then(mount_id).context(format_args!("verify the mount at {path}"))?;
        if topmost_id != mount.id {
            return Err(SetupError::new(operation(path), Mismatch::Covered));
        }
    }
    let mut table = MountTable::read().context("read the sandbox's mountinfo")?;
    if covered == CoveredMounts::Ignore {
        // Nothing can be written through a covered mount, so such a mount counts as read-only.
        for entry in table.entries.iter_mut().filter(|entry| !entry.read_only) {
            entry.read_only = is_covered(entry);
        }
    }
    match find_mismatch(expected, &table) {
        Some((path, mismatch)) => Err(SetupError::new(operation(path), mismatch)),
        None => Ok(()),
    }
}

fn is_covered(entry: &MountEntry) -> bool {
    match open_path(&entry.mount_point).and_then(mount_id) {
        Ok(topmost_id) => topmost_id != entry.id,
        Err(error) => {
            matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP | libc::EACCES))
        }
    }
}

fn find_mismatch<'a>(
    expected: &'a BTreeMap<AbsPath, AttachedMount>,
    table: &'a MountTable,
) -> Option<(&'a AbsPath, Mismatch)> {
    for (path, mount) in expected {
        match table.by_id(mount.id) {
            None => return Some((path, Mismatch::Missing)),
            Some(entry) if entry.mount_point != *path => return Some((path, Mismatch::Misplaced)),
            Some(_) => {}
        }
    }
    let expected_by_id: HashMap<u64, &AttachedMount> =
        expected.values().map(|mount| (mount.id, mount)).collect();
    for entry in table.entries.iter().filter(|entry| !entry.read_only) {
        // A recursive bind mount includes the host's mounts beneath it. They may be writable only if the bind mount is.
        let self_and_ancestors = std::iter::successors(Some(entry), |entry| table.by_id(entry.parent_id));
        let nearest_expected =
            self_and_ancestors.take(table.entries.len()).find_map(|entry| expected_by_id.get(&entry.id));
        if nearest_expected.is_none_or(|mount| mount.read_only) {
            return Some((&entry.mount_point, Mismatch::Writable));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const CORRECT_TABLE: &str = "1 0 8:1 / / ro\n\
        2 1 8:1 /work /work rw\n\
        3 2 8:1 /work/hooks /work/hooks ro\n\
        4 2 8:2 / /work/disk rw\n";

    fn mismatch_in(table: &str) -> Option<(AbsPath, Mismatch)> {
        let expected = BTreeMap::from([
            (AbsPath::from_root("/work"), AttachedMount { id: 2, read_only: false }),
            (AbsPath::from_root("/work/hooks"), AttachedMount { id: 3, read_only: true }),
        ]);
        let table = MountTable::parse(table.as_bytes()).unwrap();
        find_mismatch(&expected, &table).map(|(path, mismatch)| (path.clone(), mismatch))
    }

    #[test]
    fn a_missing_misplaced_or_writable_mount_is_reported() {
        assert_eq!(mismatch_in(CORRECT_TABLE), None);
        for (correct, altered, path, mismatch) in [
            ("3 2 8:1", "9 2 8:1", "/work/hooks", Mismatch::Missing),
            ("/work/hooks ro", "/work/other ro", "/work/hooks", Mismatch::Misplaced),
            ("/work/hooks ro", "/work/hooks rw", "/work/hooks", Mismatch::Writable),
            ("/ / ro", "/ / rw", "/", Mismatch::Writable),
        ] {
            let table = CORRECT_TABLE.replace(correct, altered);
            assert_eq!(mismatch_in(&table), Some((AbsPath::from_root(path), mismatch)));
        }
    }
}
