//! The mounts that keep a session of root's from reading what only root can read.

use airlock_base::AbsPath;

use super::{Mount, MountKind, MountsBuilder, OverlayMode};
use crate::plan::root_files;
use crate::plan::view::Visibility;

impl MountsBuilder<'_> {
    /// Shows root the system's folders as every user sees them. A closed path that a rule names is shown as it is.
    pub(super) fn add_system_overlays(&mut self, home: &AbsPath) {
        let view = self.view;
        let is_shown = |path: &AbsPath| view.at(path) == Visibility::ReadOnly && !path.is_within(home);
        // Nothing in a closed folder needs hiding, and an overlay of root's own would open that folder.
        self.mounts.retain(|path, mount| {
            let is_granted =
                |above: &AbsPath| view.entries.get(above).is_some_and(|entry| entry.access.grants());
            let is_overlay = matches!(mount.kind, MountKind::Overlay { mode: OverlayMode::ReadOnly, .. });
            let mut above = path
                .self_and_ancestors()
                .take_while(|above| !is_granted(above))
                .skip(usize::from(!is_overlay));
            !(is_overlay
                || matches!(mount.kind, MountKind::BlankFile | MountKind::BlankFolder | MountKind::Text(_)))
                || path.is_within(home)
                || !root_files::is_in_system_folder(path)
                || view.enclosing(path) != Visibility::ReadOnly
                || above.all(|above| root_files::is_open_to_everyone(&above))
        });
        for folder in root_files::system_folders().filter(is_shown) {
            if !self.mounts.contains_key(&folder) {
                let mut kind = MountKind::overlay(OverlayMode::AsNobody);
                self.move_hidden_paths(&folder, &mut kind);
                let is_open = root_files::is_open_to_everyone(&folder);
                self.insert(&folder, if is_open { kind } else { MountKind::BlankFolder });
            }
        }
        let is_system_path = |path: &AbsPath| is_shown(path) && root_files::is_in_system_folder(path);
        for (path, mount) in self.mounts.iter_mut().filter(|(path, _)| is_system_path(path)) {
            match &mut mount.kind {
                _ if !root_files::is_open_to_everyone(path) => {}
                MountKind::Overlay { mode: mode @ OverlayMode::ReadOnly, .. } => {
                    *mode = OverlayMode::AsNobody
                }
                MountKind::ReadOnly if path.is_dir() => {
                    mount.kind = MountKind::overlay(OverlayMode::AsNobody)
                }
                _ => {}
            }
        }
        let granted =
            view.entries.iter().filter(|(path, entry)| entry.access.grants() && is_system_path(path));
        for (path, _) in
            granted.filter(|(path, entry)| entry.kind.exists() && !root_files::is_open_to_everyone(path))
        {
            if self.mounts.get(path).is_none_or(|mount| mount.kind == MountKind::BlankFolder) {
                self.insert(path, MountKind::ReadOnly);
            }
        }
        // An overlay that hides nothing was not needed so far, but the home folder must not be seen as `nobody` sees
        // it.
        if view.at(home) == Visibility::ReadOnly && !self.mounts.contains_key(home) {
            self.insert(home, MountKind::ReadOnly);
        }
    }

    /// Moves the paths beneath `folder` from the overlay above it to the new overlay `inner`.
    fn move_hidden_paths(&mut self, folder: &AbsPath, inner: &mut MountKind) {
        if let Some(Mount { kind: MountKind::Overlay { hidden, copies, .. }, .. }) = self.parent_mount(folder)
            && let MountKind::Overlay { hidden: inner_hidden, copies: inner_copies, .. } = inner
        {
            inner_hidden.extend(hidden.extract_if(.., |path| path.is_beneath(folder)));
            inner_copies.extend(copies.extract_if(.., |path, _| path.is_beneath(folder)));
        }
    }
}
