//! Checks the finished mounts against the kernel's own account of them.

use std::collections::{BTreeMap, HashMap};

use airlock_base::{AbsPath, Context};

use super::mount::{self, Attached};
use crate::launch::SetupError;
use crate::mount_table::MountTable;

/// Each mount must be the one on top at its path, and nothing else may be writable. With `skips_covered`, that
/// does not concern a mount that another covers, which bubblewrap leaves as it was.
pub fn check(expected: &BTreeMap<AbsPath, Attached>, skips_covered: bool) -> Result<(), SetupError> {
    for (path, attached) in expected {
        let operation = format_args!("verify the mount at {path}");
        if mount::locate(path).and_then(mount::id_of).context(operation)? != attached.id {
            return Err(SetupError::new(operation.to_string(), "another mount covers it"));
        }
    }
    let mut table = MountTable::read().context("read the sandbox's mountinfo")?;
    for entry in table.0.iter_mut().filter(|entry| skips_covered && !entry.read_only) {
        entry.read_only = match mount::locate(&entry.point).and_then(mount::id_of) {
            Ok(on_top) => on_top != entry.id,
            Err(error) => matches!(
                error.raw_os_error(),
                Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP | libc::EACCES)
            ),
        };
    }
    compare(expected, &table)
        .map_err(|(path, fault)| SetupError::new(format!("verify the mount at {path}"), fault))
}

fn compare<'a>(
    expected: &'a BTreeMap<AbsPath, Attached>,
    table: &'a MountTable,
) -> Result<(), (&'a AbsPath, &'static str)> {
    for (path, attached) in expected {
        match table.by_id(attached.id) {
            None => return Err((path, "mountinfo does not list it")),
            Some(entry) if entry.point != *path => return Err((path, "mountinfo lists it elsewhere")),
            Some(_) => {}
        }
    }
    let ours: HashMap<u64, &Attached> = expected.values().map(|attached| (attached.id, attached)).collect();
    for entry in table.0.iter().filter(|entry| !entry.read_only) {
        // A mount that came along with a copy of the host's takes after that copy.
        let lineage = std::iter::successors(Some(entry), |entry| table.by_id(entry.parent));
        let origin = lineage.take(table.0.len()).find_map(|entry| ours.get(&entry.id));
        if origin.is_none_or(|origin| origin.read_only) {
            return Err((&entry.point, "it is writable, and the plan says otherwise"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(table: &str) -> Option<String> {
        let expected = BTreeMap::from([
            (AbsPath::from_root("/work"), Attached { id: 2, read_only: false }),
            (AbsPath::from_root("/work/hooks"), Attached { id: 3, read_only: true }),
        ]);
        let table = MountTable::parse(table.as_bytes()).unwrap();
        compare(&expected, &table).err().map(|(path, fault)| format!("{path}: {fault}"))
    }

    #[test]
    fn a_missing_misplaced_or_writable_mount_is_found() {
        let good = "1 0 8:1 / / ro\n2 1 8:1 /work /work rw\n3 2 8:1 /work/hooks /work/hooks ro\n4 2 8:2 / /work/disk rw\n";
        assert_eq!(fault(good), None);
        for (from, to, found) in [
            ("3 2 8:1", "9 2 8:1", "/work/hooks: mountinfo does not list it"),
            ("/work/hooks ro", "/work/other ro", "/work/hooks: mountinfo lists it elsewhere"),
            ("/work/hooks ro", "/work/hooks rw", "/work/hooks: it is writable, and the plan says otherwise"),
            ("/ / ro", "/ / rw", "/: it is writable, and the plan says otherwise"),
        ] {
            assert_eq!(fault(&good.replace(from, to)).as_deref(), Some(found));
        }
    }
}
