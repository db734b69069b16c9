//! Reports what a plan means for one path, for `airlock explain`.

use std::io;

use airlock_base::AbsPath;
use airlock_base::resolve::{PathKind, resolve};

use super::build::Plan;
use super::mounts::{MountKind, OverlayMode};
use super::root_files::is_open_to_everyone;
use super::rule::{Access, PathRule};
use super::view::Visibility;
use super::writes::{EntryKind, Hold, Verdict};
use crate::hold_reason::HoldReason;
use crate::secrets::SecretFile;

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
    /// Why a change would be held for review, if it would.
    pub held: Option<HoldReason>,
    /// Why the path is hidden or shown without its secrets, if that is because of its kind.
    pub secret: Option<SecretFile>,
    /// Whether the sandbox can change the path in its private layer.
    pub is_in_layer: bool,
    /// Whether the path is unreadable because only root can read it.
    pub is_root_only: bool,
    /// Whether the rule hides an absent path in a writable folder. The sandbox cannot create the path, but if the host
    /// does, the path is hidden only after a short delay.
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
            held: None,
            secret: resolved.target.ancestor_keys().find_map(|path| self.secrets.get(path)).cloned(),
            is_in_layer: false,
            is_root_only: false,
            applies_once_created: false,
        };
        if let Some((rule_path, entry)) = deciding_entry {
            let is_writable = entry.visibility == Visibility::Writable;
            access.visibility = entry.visibility;
            access.rule = Some(PathRule::new(entry.access, rule_path.clone(), entry.source.clone()));
            access.movable = is_writable && !self.is_pinned(&resolved.target);
            access.applies_once_created = entry.visibility == Visibility::Hidden
                && !entry.kind.exists()
                && self.view.enclosing(rule_path) == Visibility::Writable;
        }
        if access.visibility == Visibility::Writable && self.writes.covers(&access.target) {
            self.apply_write_rules(&mut access);
        }
        access
            .secret
            .take_if(|_| access.visibility.shows_host() && !self.secrets.contains_key(&access.target));
        match self.mount_containing(&access.target) {
            Some((_, MountKind::Overlay { mode: OverlayMode::Layered, .. })) => {
                access.is_in_layer = self.writes.is_writable_in_layer(&access.target);
            }
            Some((
                mount_point,
                MountKind::Overlay { mode: OverlayMode::AsNobody, .. } | MountKind::BlankFolder,
            )) if access.visibility == Visibility::ReadOnly => {
                let mut in_mount =
                    access.target.self_and_ancestors().take_while(|path| path.is_within(mount_point));
                if in_mount.any(|path| !is_open_to_everyone(&path)) {
                    (access.visibility, access.is_root_only, access.rule) = (Visibility::Hidden, true, None);
                }
            }
            _ => {}
        }
        Ok(access)
    }

    fn mount_containing(&self, path: &AbsPath) -> Option<(&AbsPath, &MountKind)> {
        let (mount_point, mount) =
            path.ancestor_keys().find_map(|ancestor| self.mounts.get_key_value(ancestor))?;
        Some((mount_point, &mount.kind))
    }

    fn apply_write_rules(&self, access: &mut PathAccess) {
        let kind = if access.kind == PathKind::Dir { EntryKind::Folder } else { EntryKind::File };
        match self.writes.judge(&access.target, kind, &|path| path.symlink_metadata().is_ok()) {
            Verdict::Allowed | Verdict::Held(Hold { reason: HoldReason::GitExclude, .. }) => {}
            Verdict::Held(hold) => access.held = Some(hold.reason),
            Verdict::Refused(rule) => {
                access.applies_once_created = rule.access == Access::Deny;
                access.visibility =
                    if rule.access == Access::Deny { Visibility::Hidden } else { Visibility::ReadOnly };
                access.movable = false;
                access.rule = Some(rule);
            }
        }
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

    /// Whether `path` is, or contains, a mount point or a path that must stay in place.
    fn is_pinned(&self, path: &AbsPath) -> bool {
        self.writes.pinning_rule(path).is_some()
            || self.mounts.keys().chain(self.view.unmovable()).any(|pinned| pinned.is_within(path))
    }
}
