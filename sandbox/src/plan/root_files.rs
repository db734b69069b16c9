//! Keeps a session that root starts from reading what only root can.
//!
//! Root owns files such as `/etc/shadow`, so dropping its capabilities is not enough. But overlayfs also checks each
//! access against the rights of the user who created the overlay. So the system's folders get overlays that `nobody`
//! has created, and the kernel decides for every file, whenever it appears.

use std::os::unix::fs::MetadataExt;

use airlock_base::AbsPath;
use airlock_base::resolve::resolve;

use super::rule::{Access, PathRule};

/// The user and group id of `nobody`.
#[cfg(target_os = "linux")]
pub const NOBODY: u32 = 65534;
/// These top-level folders get no overlay. They are the sandbox's own, or hold the installed programs, which would
/// start more slowly.
const PLAIN_FOLDERS: [&str; 12] =
    ["dev", "proc", "sys", "tmp", "usr", "bin", "sbin", "lib", "lib32", "lib64", "nix", "snap"];
/// The folders in those that hold configuration.
const NESTED_FOLDERS: [&str; 2] = ["/usr/etc", "/usr/local/etc"];

/// Whether this process is root, and may take the ids of `nobody` in a new user namespace.
#[cfg(target_os = "linux")]
pub fn can_act_as_nobody() -> bool {
    use rustix::thread::{CapabilitySet, capabilities};
    let maps_nobody = |file| {
        std::fs::read_to_string(file).unwrap_or_default().lines().any(|line| {
            let numbers: Vec<u64> =
                line.split_whitespace().filter_map(|number| number.parse().ok()).collect();
            matches!(numbers[..], [first, _, count] if (first..first + count).contains(&NOBODY.into()))
        })
    };
    rustix::process::geteuid().is_root()
        && capabilities(None)
            .is_ok_and(|sets| sets.effective.contains(CapabilitySet::SETUID | CapabilitySet::SETGID))
        && ["/proc/self/uid_map", "/proc/self/gid_map"].into_iter().all(maps_nobody)
        && std::fs::read("/proc/self/setgroups").is_ok_and(|setting| setting.starts_with(b"allow"))
}

#[cfg(not(target_os = "linux"))]
pub fn can_act_as_nobody() -> bool {
    false
}

/// Whether this process is the root who owns the system's files. The root of a user namespace is not.
pub fn owns_system_files() -> bool {
    rustix::process::geteuid().is_root() && std::fs::metadata("/etc").is_ok_and(|folder| folder.uid() == 0)
}

/// Whether `path` is in a folder that gets an overlay.
pub fn is_in_system_folder(path: &AbsPath) -> bool {
    let top = path.iter().nth(1);
    top.is_some_and(|top| PLAIN_FOLDERS.iter().all(|plain| top != *plain))
        || NESTED_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// The folders that get an overlay.
pub fn system_folders() -> impl Iterator<Item = AbsPath> {
    let entries = std::fs::read_dir("/").into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|file_type| file_type.is_dir()));
    let nested = NESTED_FOLDERS.map(AbsPath::from_root).into_iter();
    let nested = nested.filter(|folder| folder.canonicalize().is_ok_and(|real| real == **folder));
    folders.map(|entry| AbsPath::from_root(entry.path())).filter(is_in_system_folder).chain(nested)
}

/// Whether every user can read the file, or search the folder, at `path`. So can they a path that does not exist.
pub fn is_open_to_everyone(path: &AbsPath) -> bool {
    path.symlink_metadata()
        .map_or(true, |entry| entry.mode() & if entry.is_dir() { 0o001 } else { 0o004 } != 0)
}

/// `nobody` could not reach a granted path through a closed folder. So that folder is hidden, and the sandbox gets an
/// empty one on the way to the path.
pub fn rules_for_closed_folders(rules: &[PathRule], home: &AbsPath) -> Vec<PathRule> {
    let granted = rules.iter().filter(|rule| rule.access.grants()).map(|rule| &rule.path);
    let is_all_visible = rules.iter().any(|rule| rule.access.grants() && rule.path.parent().is_none())
        && !rules.iter().any(|rule| rule.access == Access::Deny && home.is_within(&rule.path));
    let mut added = Vec::new();
    for path in granted.filter(|path| !path.is_within(home)).chain([home]) {
        let target = resolve(path).map_or_else(|_| path.clone(), |resolved| resolved.target);
        let above = target.self_and_ancestors().skip(1);
        let closed = above.filter(|folder| is_in_system_folder(folder) && !folder.is_within(home));
        let Some(closed) = closed.filter(|folder| !is_open_to_everyone(folder)).last() else { continue };
        if !rules.iter().any(|rule| rule.access.grants() && rule.path == closed) {
            added.push(PathRule::built_in(Access::Deny, closed));
            added
                .extend((path == home && is_all_visible).then(|| PathRule::built_in(Access::Reveal, target)));
        }
    }
    added
}
