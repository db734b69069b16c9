//! Recognizes the harmless contents of the small files that git writes in ordinary use.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use airlock_base::AbsPath;
use airlock_sandbox::is_git_folder_name;
use bstr::ByteSlice;

/// Whether the `.git` or `commondir` file at `path` leads git to a git directory in which every change is judged,
/// whatever a session renames later. `is_fixed` tells whether a git directory is one that no session can replace.
pub fn is_harmless_pointer(path: &AbsPath, text: &[u8], is_fixed: &dyn Fn(&AbsPath) -> bool) -> bool {
    let Some(line) = text.strip_suffix(b"\n").filter(|line| !line.iter().any(u8::is_ascii_control)) else {
        return false;
    };
    if path.is_named("commondir") {
        return line == b"../..";
    }
    let Some((folder, target)) = path.parent().zip(line.strip_prefix(b"gitdir: ")) else { return false };
    let target = Path::new(OsStr::from_bytes(target));
    let Some(resolved) = resolve_lexically(&folder, target) else { return false };
    resolved.self_and_ancestors().skip(2).any(|git_dir| {
        // A relative path that only goes up and then into a git directory passes through no name that could become a
        // symlink.
        let is_above = target.is_relative()
            && git_dir.file_name().is_some_and(is_git_folder_name)
            && git_dir.parent().is_some_and(|parent| folder.is_within(&parent));
        let first_name = resolved.relative_to(&git_dir).iter().next();
        first_name.is_some_and(|name| name == "modules" || name == "worktrees")
            && (is_above || is_fixed(&git_dir))
    })
}

/// Whether the file at `path`, which a rebase or a cherry-pick reads when it continues, runs no program.
pub fn is_harmless_sequencer_file(path: &AbsPath, text: &[u8]) -> bool {
    if !path.is_named("git-rebase-todo") {
        // Git runs `git-merge-STRATEGY`, which is a relative path if the strategy has a slash.
        return !text.contains(&b'/');
    }
    // `exec` can be abbreviated as `x`.
    !text.lines().map(<[u8]>::trim_ascii_start).any(|line| line.starts_with(b"x") || line.starts_with(b"ex"))
}

/// Resolves `path` from `folder` without the file system. Returns `None` if `..` follows a name, because that name
/// could be a symlink.
pub fn resolve_lexically(folder: &AbsPath, path: &Path) -> Option<AbsPath> {
    let mut resolved = if path.is_absolute() { AbsPath::from_root("/") } else { folder.clone() };
    let mut has_descended = false;
    for component in path.components() {
        match component {
            Component::ParentDir if has_descended => return None,
            Component::ParentDir => resolved = resolved.parent()?,
            Component::Normal(name) => (resolved, has_descended) = (resolved.join(name), true),
            _ => {}
        }
    }
    Some(resolved)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_is_harmless_only_if_it_stays_in_a_git_directory() {
        for (target, expected) in [
            ("../../.git/modules/a/b", true),
            ("../.git/modules/b", true),
            ("/w/.git/worktrees/b", true),
            ("/w/a/.git/worktrees/b", false),
            ("../../other/.git/modules/b", false),
            ("../../.git/modules/../../x", false),
            ("../../.git/modules", false),
            ("../../.git/objects/x", false),
            ("../../plain", false),
            ("../../.git/modules/a\n/../..", false),
        ] {
            let text = format!("gitdir: {target}\n");
            let is_fixed = |git_dir: &AbsPath| *git_dir == AbsPath::from_root("/w/.git");
            assert_eq!(
                is_harmless_pointer(&AbsPath::from_root("/w/a/b/.git"), text.as_bytes(), &is_fixed),
                expected,
                "{target}"
            );
        }
    }
}
