//! Reads the limits of the cgroups that enclose this process.

use std::fs;
use std::path::Path;

use super::hierarchy::{CGROUP_ROOT, UNIFIED, current_group};

/// The lowest limit on memory, in bytes, of this process's group and the groups above it.
pub fn enclosing_memory_limit() -> Option<u64> {
    enclosing_limit("memory", "memory.limit_in_bytes", "memory.max")
}

/// The lowest limit on processes of this process's group and the groups above it.
pub fn enclosing_pid_limit() -> Option<u64> {
    enclosing_limit("pids", "pids.max", "pids.max")
}

/// The number in a file of the kernel. `None` if this kernel has no such file, or if the file says `max`.
pub fn read_number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

fn enclosing_limit(controller: &str, v1_file: &str, v2_file: &str) -> Option<u64> {
    match current_group(controller) {
        Ok(group) => lowest_limit(CGROUP_ROOT.as_ref(), &group, v1_file),
        Err(_) => lowest_limit(CGROUP_ROOT.as_ref(), &current_group(UNIFIED).ok()?, v2_file),
    }
}

/// A container may mount its own group as the hierarchy's root. The folders below that are then missing.
fn lowest_limit(root: &Path, group: &Path, file: &str) -> Option<u64> {
    let groups = group.ancestors().take_while(|folder| folder.starts_with(root));
    groups.filter_map(|folder| read_number(&folder.join(file))).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_a_group_applies() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("user/app")).unwrap();
        for (folder, limit) in [("", "900\n"), ("user", "500\n"), ("user/app", "max\n")] {
            fs::write(root.path().join(folder).join("pids.max"), limit).unwrap();
        }
        let limit = |group: &str, file| lowest_limit(root.path(), &root.path().join(group), file);
        assert_eq!(limit("user/app", "pids.max"), Some(500));
        assert_eq!(limit("docker/not-mounted", "pids.max"), Some(900));
        assert_eq!(limit("user/app", "memory.max"), None);
    }
}
