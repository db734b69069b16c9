//! Recognizes git directories, by their names and by their entries.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use airlock_base::AbsPath;

/// The entries whose creation can turn a folder into a git directory, or into a working tree.
#[cfg(target_os = "linux")]
const MARKER_NAMES: [&str; 5] = ["HEAD", "objects", "refs", "commondir", ".git"];

/// Tells whether a path exists. A symlink counts, whatever its target is.
pub type Exists<'a> = &'a dyn Fn(&AbsPath) -> bool;

/// Whether `name` is one of the [`MARKER_NAMES`], on a file system that may ignore case.
#[cfg(target_os = "linux")]
pub fn is_marker_name(name: &OsStr) -> bool {
    let name = crate::held_names::fold_case(name);
    MARKER_NAMES.iter().any(|marker| name.eq_ignore_ascii_case(marker.as_bytes()))
}

/// Whether a folder with this name is, by convention, a git directory.
pub fn is_git_folder_name(name: &OsStr) -> bool {
    let name = name.as_bytes();
    name.last_chunk::<4>().is_some_and(|end| end.eq_ignore_ascii_case(b".git")) || name == b".bare"
}

/// Whether git could take `folder` for a git directory, judged by its entries.
///
/// A `commondir` file can lead git to a folder that has no `HEAD`. Such a file is accepted only if it leads into a
/// folder with a git directory's name, so `HEAD` is optional only `in_git_folder`.
pub fn has_git_dir_entries(folder: &AbsPath, in_git_folder: bool, exists: Exists<'_>) -> bool {
    let has = |name: &str| exists(&folder.join(name));
    let has_head = has("HEAD");
    (has_head && has("commondir")) || ((has_head || in_git_folder) && has("objects") && has("refs"))
}
