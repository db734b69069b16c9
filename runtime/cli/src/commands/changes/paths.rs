//! The paths that a user names to select some changes.

use std::path::PathBuf;

use airlock_base::paths::{current_dir, real_path};
use airlock_base::{AbsPath, IoError};

/// Makes each of `paths` absolute. It selects the path as typed, and also where that leads through symlinks, because a
/// session may have put a symlink in the place of a folder.
pub fn selected_paths(paths: &[PathBuf]) -> Result<Vec<AbsPath>, IoError> {
    let mut selected = Vec::new();
    for path in paths {
        let path = current_dir()?.join(path);
        // A path that cannot be resolved can still be one that an undo brings back.
        selected.extend(resolve_folders(&path).ok().filter(|resolved| *resolved != path));
        selected.push(path);
    }
    Ok(selected)
}

/// Resolves all but the last name, because a changed file can itself be a symlink.
pub fn resolve_folders(path: &AbsPath) -> Result<AbsPath, IoError> {
    match path.parent().zip(path.file_name()) {
        Some((folder, name)) => Ok(real_path(&folder)?.join(name)),
        None => real_path(path),
    }
}
