//! Reports what a plan means for one path, for `airlock explain`.

use std::io;

use airlock_base::AbsPath;
use airlock_base::resolve::{PathKind, resolve};

use super::build::Plan;
use super::mounts::MountKind;
use super::rule::PathRule;
use super::view::Visibility;

/// What a sandbox can do with a path, and which rule decides that.
#[derive(Debug, Clone)]
pub struct PathAccess {
    /// The path with its symlinks resolved.
    pub target: AbsPath,
    /// What the host has at the target.
    pub kind: PathKind,
    /// What the sandbox can do with the target.
    pub visibility: Visibility,
    /// The deciding rule. A path that no rule covers is hidden.
    pub rule: Option<PathRule>,
    /// Whether the sandbox can move or remove the target.
    pub movable: bool,
    /// Whether the rule protects an absent path in a writable folder. Such a rule takes effect only after the path
    /// has been created.
    pub applies_once_created: bool,
}

impl Plan {
    /// Resolves `path` as a process in the sandbox would, and reports the access to the result.
    pub fn access_to(&self, path: &AbsPath) -> io::Result<PathAccess> {
        let resolved = resolve(path)?;
        // If the sandbox lacks one of the symlinks, resolution stops at that symlink, whatever its target is.
        let missing_link = resolved.links.iter().map(|link| &link.path).find(|link| !self.has_symlink(link));
        let deciding_entry = self.view.entry_for(missing_link.unwrap_or(&resolved.target));

        let mut access = PathAccess {
            target: resolved.target.clone(),
            kind: resolved.kind.clone(),
            visibility: Visibility::Hidden,
            rule: None,
            movable: false,
            applies_once_created: false,
        };
        if let Some((rule_path, entry)) = deciding_entry {
            let is_writable = entry.visibility == Visibility::Writable;
            access.visibility = entry.visibility;
            access.rule = Some(PathRule {
                path: rule_path.clone(),
                access: entry.access,
                source: entry.source.clone(),
            });
            access.movable = is_writable && !self.is_pinned(&resolved.target);
            access.applies_once_created = !is_writable
                && !entry.kind.exists()
                && self.view.enclosing(rule_path) == Visibility::Writable;
        }
        Ok(access)
    }

    /// Whether the host's symlink at `path` also exists in the sandbox.
    fn has_symlink(&self, path: &AbsPath) -> bool {
        let is_visible = match self.view.enclosing(path) {
            Visibility::Writable => true,
            Visibility::ReadOnly => self.view.at(path) != Visibility::Hidden,
            Visibility::Hidden | Visibility::Private => false,
        };
        is_visible || self.view.links.iter().any(|recreated| recreated.path == *path)
    }

    /// Whether a mount prevents `path` from being moved or removed.
    fn is_pinned(&self, path: &AbsPath) -> bool {
        self.mounts.iter().any(|(mount_point, mount)| {
            mount_point == path || matches!(&mount.kind, MountKind::Writable { pins } if pins.contains(path))
        })
    }
}
