//! Follows the hidden paths outside the workspace while a sandbox runs.
//!
//! An overlay's *mask* is its layer of whiteouts and copies. When the host adds, changes or removes a secret, a
//! [`MaskUpdate`] changes the mask. A secret that the mask cannot reach gets a mount instead.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;

use airlock_base::AbsPath;
use airlock_base::resolve::PathKind;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::mounts::{Mount, MountKind};
use super::secret_rules::SecretRules;
use super::view::Visibility;
use crate::secrets::SecretFiles;
use crate::secrets::path_maps::{has_key_above, keys_within};

/// Hidden paths, each with the copy that the sandbox sees instead, if there is one.
pub type MaskEntries = BTreeMap<AbsPath, Option<ByteBuf>>;

/// Replaces everything that a mask has at or beneath one path, in one step.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MaskChange {
    /// The path.
    pub top: AbsPath,
    /// The new entries, which are at or beneath `top`.
    pub entries: MaskEntries,
}

/// Brings a running sandbox up to date with the host. Each update also makes the overlays forget their lookups.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct MaskUpdate {
    /// The changes of the masks.
    pub changes: Vec<MaskChange>,
    /// The paths that get a mount if the sandbox still sees the host's file afterwards.
    pub checked: MaskEntries,
}

/// What one sandbox's masks contain.
#[derive(Debug, Clone, Default)]
pub struct LiveMask {
    rules: SecretRules,
    current: MaskEntries,
    /// The entries that stay as the launch made them.
    fixed: MaskEntries,
    /// The hidden paths that did not exist at launch, each with the outermost missing folder, which is hidden instead.
    absent: Vec<(AbsPath, AbsPath)>,
    /// The entries that are certain to be in a mask, so that they stay hidden when the host replaces them.
    in_overlay: BTreeSet<AbsPath>,
    mount_points: MountPoints,
    /// If set, only the paths beneath this granted folder are followed.
    granted: Option<AbsPath>,
}

/// The mounts that show the host's files. A hidden folder does not hide what such a mount shows beneath it.
#[derive(Debug, Clone, Default)]
struct MountPoints(BTreeSet<AbsPath>);

impl MountPoints {
    fn new(mounts: &BTreeMap<AbsPath, Mount>) -> Self {
        let shows_host = |mount: &Mount| {
            matches!(mount.kind, MountKind::Overlay { .. } | MountKind::ReadOnly | MountKind::Writable)
        };
        Self(mounts.iter().filter(|(_, mount)| shows_host(mount)).map(|(path, _)| path.clone()).collect())
    }

    /// The folders above `path`, up to its mount point but without it.
    fn folders_above<'p>(&self, path: &'p AbsPath) -> impl Iterator<Item = &'p OsStr> {
        path.ancestor_keys().skip(1).take_while(|folder| !self.0.contains(*folder))
    }

    /// Whether a key of `map` is a folder above `path` in the same mount.
    fn has_key_above<T>(&self, map: &BTreeMap<AbsPath, T>, path: &AbsPath) -> bool {
        self.folders_above(path).any(|folder| map.contains_key(folder))
    }

    /// `map` without the paths that are beneath another in the same mount.
    fn outermost<T: Clone>(&self, map: BTreeMap<AbsPath, T>) -> BTreeMap<AbsPath, T> {
        let kept = map.iter().filter(|(path, _)| !self.has_key_above(&map, path));
        kept.map(|(path, value)| (path.clone(), value.clone())).collect()
    }
}

impl LiveMask {
    pub(super) fn new(rules: SecretRules, mounts: &BTreeMap<AbsPath, Mount>, found: &SecretFiles) -> Self {
        let mut fixed = MaskEntries::new();
        for mount in mounts.values() {
            if let MountKind::Overlay { hidden, copies, .. } = &mount.kind {
                fixed.extend(hidden.iter().map(|path| (path.clone(), copies.get(path).cloned())));
            }
        }
        let in_overlay = fixed.keys().cloned().collect();
        let mut current = fixed.clone();
        for (path, secret) in found.iter().filter(|(path, _)| rules.hides(path)) {
            fixed.remove(path);
            current.insert(path.clone(), secret.copy.clone());
        }
        let mut absent = Vec::new();
        for (path, entry) in rules.view.entries.iter().filter(|(_, entry)| !entry.visibility.shows_host()) {
            if let PathKind::Absent { from } = &entry.kind
                && current.contains_key(from)
            {
                fixed.remove(from);
                absent.push((path.clone(), from.clone()));
            }
        }
        let mount_points = MountPoints::new(mounts);
        let current = mount_points.outermost(current);
        Self { rules, current, fixed, absent, in_overlay, mount_points, granted: None }
    }

    /// Follows only the paths beneath `granted` from now on.
    pub(super) fn restrict_to(&mut self, granted: &AbsPath) {
        self.current.retain(|path, _| path.is_beneath(granted));
        self.fixed.retain(|path, _| path.is_beneath(granted));
        self.absent.retain(|(_, from)| from.is_beneath(granted));
        self.granted = Some(granted.clone());
    }

    fn follows(&self, path: &AbsPath) -> bool {
        self.granted.as_ref().is_none_or(|granted| path.is_beneath(granted))
    }

    /// Whether the sandbox sees the host's entry at `path`, or a copy of it, through a read-only mount or an overlay.
    pub fn shows(&self, path: &AbsPath) -> bool {
        let is_whiteout = |above| self.current.get(above).is_some_and(Option::is_none);
        let mut in_mount = path.ancestor_keys().take_while(|above| !self.mount_points.0.contains(*above));
        self.follows(path) && self.rules.view.at(path) == Visibility::ReadOnly && !in_mount.any(is_whiteout)
    }

    /// Whether the host's change of `path` can have exposed a secret, or can have created a folder to show.
    pub fn is_affected_by(&self, path: &AbsPath) -> bool {
        (self.current.contains_key(path) && !self.in_overlay.contains(path))
            || self.absent.iter().any(|(hidden, from)| from == path && hidden != from)
    }

    /// The paths that the user's own rules hide.
    pub fn denied_by_user(&self) -> Vec<AbsPath> {
        let denied = self.rules.view.decisions().filter(|decision| decision.visibility == Visibility::Hidden);
        denied
            .filter(|decision| decision.source.layer > super::Layer::Profile)
            .map(|it| it.path.clone())
            .collect()
    }

    /// The update for the secrets that are `found` now. Nothing is shown again in or above a `pending` folder.
    /// `changed` are the paths that the host has changed. This call blocks.
    pub fn update(&mut self, found: &SecretFiles, pending: &[AbsPath], changed: &[AbsPath]) -> MaskUpdate {
        let is_pending = pending_check(pending);
        for (hidden, from) in &mut self.absent {
            while from != hidden
                && !is_pending(from)
                && from.symlink_metadata().is_ok_and(|entry| entry.is_dir())
                && let Some(name) = hidden.relative_to(from).iter().next()
            {
                *from = from.join(name);
            }
        }
        let mut wanted: MaskEntries = self
            .current
            .iter()
            .filter(|(path, _)| is_pending(path))
            .map(|(a, b)| (a.clone(), b.clone()))
            .collect();
        let secrets = found.iter().filter(|(path, _)| self.follows(path) && self.rules.hides(path));
        wanted.extend(secrets.map(|(path, secret)| (path.clone(), secret.copy.clone())));
        wanted.extend(self.fixed.clone());
        wanted.extend(self.absent.iter().map(|(_, from)| (from.clone(), None)));
        let mounts = &self.mount_points;
        let wanted = mounts.outermost(wanted);

        let removed = self
            .current
            .keys()
            .filter(|path| !wanted.contains_key(*path) && !mounts.has_key_above(&wanted, path));
        let added = wanted.iter().filter(|(path, copy)| self.current.get(*path) != Some(copy));
        let mut tops: BTreeMap<AbsPath, ()> = removed.map(|path| (outermost_missing(path), ())).collect();
        tops.extend(added.map(|(path, _)| (path.clone(), ())));
        let mut update = MaskUpdate::default();
        for top in mounts.outermost(tops).into_keys() {
            let is_in_same_mount = |path: &AbsPath| {
                *path == top || mounts.folders_above(path).any(|folder| folder == top.as_os_str())
            };
            let within = keys_within(&wanted, &top).into_iter().filter(is_in_same_mount);
            let entries: MaskEntries = within.map(|path| (path.clone(), wanted[&path].clone())).collect();
            update.checked.extend(entries.clone());
            update.changes.push(MaskChange { top, entries });
        }
        self.in_overlay.retain(|path| wanted.contains_key(path));
        let replaced = changed.iter().flat_map(|path| keys_within(&wanted, path));
        for path in replaced.filter(|path| !self.in_overlay.contains(path)) {
            update.checked.insert(path.clone(), wanted[&path].clone());
        }
        // A mount of the plan is at, or is reached through, such a path.
        update.checked.retain(|path, _| {
            keys_within(&self.rules.view.entries, path).iter().all(|named| {
                let entry = &self.rules.view.entries[named];
                entry.visibility == Visibility::Hidden || !entry.kind.exists()
            })
        });
        self.current = wanted;
        update
    }
}

/// Returns a check of whether a path is in, or above, one of the `pending` folders.
fn pending_check(pending: &[AbsPath]) -> impl Fn(&AbsPath) -> bool {
    let folders: BTreeMap<AbsPath, ()> = pending.iter().map(|folder| (folder.clone(), ())).collect();
    move |path| has_key_above(&folders, path) || !keys_within(&folders, path).is_empty()
}

/// The mask has a folder for each folder above an entry, and must lose it when the host does.
fn outermost_missing(path: &AbsPath) -> AbsPath {
    let missing = path.self_and_ancestors().take_while(|above| above.symlink_metadata().is_err());
    missing.last().unwrap_or_else(|| path.clone())
}
