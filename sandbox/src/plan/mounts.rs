//! Chooses the mounts that enforce a [`View`].

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt;
use std::io::Read;

use airlock_base::AbsPath;
use airlock_base::git::exclude;
use airlock_base::resolve::{PathKind, resolve};
use serde::{Deserialize, Serialize};

use super::rule::{Access, FsPolicy};
use super::view::{View, Visibility};
use crate::scan::open_regular_no_symlinks;

/// Text is appended only to a file below this size, because the whole copy is sent as part of the plan.
const MAX_COPIED_SIZE: u64 = 1 << 20;

/// What is mounted at a path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum MountKind {
    /// The host's file or folder, read-only.
    ReadOnly,
    /// The host's file or folder, writable.
    Writable,
    /// The host's folder, read-only, with some entries left out. Unlike a mount on each entry, an overlay keeps an
    /// entry hidden when the host replaces that entry or creates it later.
    Overlay {
        /// The paths that are left out, at any depth.
        hidden: BTreeSet<AbsPath>,
    },
    /// An empty read-only folder.
    BlankFolder,
    /// A file that cannot be opened.
    BlankFile,
    /// A read-only file with this content.
    Text(#[serde(with = "serde_bytes")] Vec<u8>),
    /// An empty writable folder.
    Private,
    /// This host folder, writable, in place of the host's folder at the mount point.
    StandIn(AbsPath),
    /// The sandbox's own `/dev`.
    Devices,
    /// The sandbox's own `/proc`.
    Processes,
}

impl fmt::Display for MountKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ReadOnly => out.write_str("read-only"),
            Self::Writable => out.write_str("writable"),
            Self::Overlay { hidden } => write!(out, "read-only, without {} names", hidden.len()),
            Self::BlankFolder | Self::BlankFile => out.write_str("hidden"),
            Self::Text(_) => out.write_str("an amended copy"),
            Self::StandIn(_) => out.write_str("a stand-in"),
            Self::Private | Self::Devices | Self::Processes => out.write_str("the sandbox's own"),
        }
    }
}

/// An entry that must be created inside a mount, because the mount does not show the host's entry of that name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stub {
    /// A folder that serves as a mount point.
    Folder,
    /// A file that serves as a mount point.
    File,
    /// A symlink with this target.
    Link(OsString),
}

/// One mount of a plan.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// What is mounted.
    pub kind: MountKind,
    /// The entries to create inside the mount before it is used, by their paths in the sandbox.
    pub stubs: BTreeMap<AbsPath, Stub>,
}

/// Returns the mounts by mount point.
pub(super) fn choose_mounts(view: &View, policy: &FsPolicy, lacks_broker: bool) -> BTreeMap<AbsPath, Mount> {
    let mut builder = MountsBuilder { view, mounts: BTreeMap::new() };
    builder.insert(&AbsPath::from_root("/"), MountKind::BlankFolder);
    let overlay_paths = builder.add_view_entries();
    builder.insert(&AbsPath::from_root("/dev"), MountKind::Devices);
    builder.insert(&AbsPath::from_root("/proc"), MountKind::Processes);
    builder.add_stand_ins(&policy.stand_ins);
    builder.add_overlays(overlay_paths, &policy.home);
    builder.add_toolchains(&policy.toolchains);
    for (path, text) in &policy.appended_files {
        if let Some(file) = replaceable_file(view, path) {
            builder.add_appended_copy(&file, text.as_bytes());
        }
    }
    for (path, content) in &policy.generated_files {
        builder.add_generated_file(path, content);
    }
    if let Some((working_tree, exclude_file)) = &policy.git_exclude {
        builder.add_git_exclude(working_tree, exclude_file);
    }
    if lacks_broker {
        builder.add_unmovable_folders();
    }
    builder.add_stubs();
    builder.mounts
}

struct MountsBuilder<'a> {
    view: &'a View,
    mounts: BTreeMap<AbsPath, Mount>,
}

impl MountsBuilder<'_> {
    fn insert(&mut self, mount_point: &AbsPath, kind: MountKind) {
        self.mounts.insert(mount_point.clone(), Mount { kind, stubs: BTreeMap::new() });
    }

    /// The mount point of the mount that contains the parent folder of `path`.
    fn parent_mount_point(&self, path: &AbsPath) -> Option<AbsPath> {
        path.ancestor_keys()
            .skip(1)
            .find(|ancestor| self.mounts.contains_key(*ancestor))
            .map(AbsPath::from_root)
    }

    /// The mount that contains the parent folder of `path`.
    fn parent_mount(&mut self, path: &AbsPath) -> Option<&mut Mount> {
        let mount_point = self.parent_mount_point(path)?;
        self.mounts.get_mut(&mount_point)
    }

    /// Adds a mount wherever the visibility changes. Returns the paths that an overlay must hide instead.
    fn add_view_entries(&mut self) -> Vec<AbsPath> {
        use Visibility::{Hidden, Private, ReadOnly, Writable};
        let mut overlay_paths = Vec::new();
        let mut known_folders = BTreeSet::new();
        for (path, entry) in &self.view.entries {
            let enclosing = self.view.enclosing(path);
            if enclosing == entry.visibility && entry.access != Access::Private {
                continue;
            }
            let mount_kind = match (enclosing, entry.visibility, &entry.kind) {
                (ReadOnly, Hidden, PathKind::Absent { from: first_absent }) => {
                    // If the parent is a file, there is nothing to hide beneath it.
                    if let Some(parent) = first_absent.parent()
                        && (known_folders.contains(&parent) || parent.is_dir())
                    {
                        known_folders.insert(parent);
                        overlay_paths.push(first_absent.clone());
                    }
                    continue;
                }
                (ReadOnly, Hidden, PathKind::Dir | PathKind::File | PathKind::Socket | PathKind::Link) => {
                    overlay_paths.push(path.clone());
                    continue;
                }
                (_, Private, PathKind::Dir) | (Hidden | Private, Private, _) => MountKind::Private,
                (_, _, kind) if !kind.exists() => continue,
                (_, Hidden, PathKind::Dir) => MountKind::BlankFolder,
                (_, Hidden | Private, _) => MountKind::BlankFile,
                (_, ReadOnly, _) => MountKind::ReadOnly,
                (_, Writable, _) => MountKind::Writable,
            };
            self.insert(path, mount_kind);
        }
        overlay_paths
    }

    /// Mounts each folder of a `deny-rename:` rule on itself, because a mount point cannot be moved.
    fn add_unmovable_folders(&mut self) {
        let view = self.view;
        for path in view.unmovable() {
            if view.at(path) == Visibility::Writable
                && view.is_folder(path)
                && !self.mounts.contains_key(path)
            {
                self.insert(path, MountKind::Writable);
            }
        }
    }

    fn add_stand_ins(&mut self, stand_ins: &[(AbsPath, AbsPath)]) {
        for (path, host_folder) in stand_ins {
            if self.mounts.get(path).is_some_and(|mount| mount.kind == MountKind::Private) {
                self.insert(path, MountKind::StandIn(host_folder.clone()));
            }
        }
    }

    /// One overlay on the home folder hides all the paths beneath it. Any other path gets an overlay on its parent.
    fn add_overlays(&mut self, paths: Vec<AbsPath>, home: &AbsPath) {
        // The set sorts the folders, so that an outer overlay is added before the paths in inner folders are handled.
        let mut folders_and_paths = BTreeSet::new();
        for path in paths {
            let (Some(mount_point), Some(parent)) = (self.parent_mount_point(&path), path.parent()) else {
                continue;
            };
            let is_in_home = path.is_beneath(home) && home.is_within(&mount_point);
            folders_and_paths.insert((if is_in_home { home.clone() } else { parent }, path));
        }
        for (folder, path) in folders_and_paths {
            if let Some(Mount { kind: MountKind::Overlay { hidden }, .. }) = self.parent_mount(&path) {
                hidden.insert(path);
            } else {
                self.insert(&folder, MountKind::Overlay { hidden: BTreeSet::from([path]) });
            }
        }
    }

    /// The first lookup of a path through an overlay is several times slower, so large trees get a direct mount.
    fn add_toolchains(&mut self, toolchains: &[AbsPath]) {
        for resolved in toolchains.iter().filter(|path| path.is_dir()).filter_map(|path| resolve(path).ok()) {
            let path = &resolved.target;
            if resolved.kind == PathKind::Dir
                && self.view.at(path) == Visibility::ReadOnly
                && !self.mounts.contains_key(path)
                && let Some(Mount { kind: MountKind::Overlay { hidden }, .. }) = self.parent_mount(path)
                && !hidden.iter().any(|hidden_path| hidden_path.is_within(path))
            {
                self.insert(path, MountKind::ReadOnly);
            }
        }
    }

    fn add_generated_file(&mut self, path: &AbsPath, content: &[u8]) {
        let mount_point =
            if path.starts_with("/dev") { Some(path.clone()) } else { replaceable_file(self.view, path) };
        if let Some(mount_point) = mount_point {
            self.insert(&mount_point, MountKind::Text(content.to_vec()));
        }
    }

    /// `git add -A` fails on a file that it cannot open, unless the file is excluded.
    fn add_git_exclude(&mut self, working_tree: &AbsPath, exclude_file: &AbsPath) {
        let hidden = self.view.hidden_beneath(working_tree);
        let unreadable = hidden.filter(|path| self.view.enclosing(path) == Visibility::Writable);
        let block = exclude::block(unreadable.map(|path| path.relative_to(working_tree)));
        if !block.is_empty() && self.view.at(exclude_file).shows_host() {
            self.add_appended_copy(exclude_file, &block);
        }
    }

    /// Mounts a copy of the file at `path` with `text` appended. A file that is unreadable or too large gets no mount.
    fn add_appended_copy(&mut self, path: &AbsPath, text: &[u8]) {
        let Ok(file) = open_regular_no_symlinks(path) else { return };
        let mut content = Vec::new();
        if file
            .take(MAX_COPIED_SIZE)
            .read_to_end(&mut content)
            .is_ok_and(|size| (size as u64) < MAX_COPIED_SIZE)
        {
            content.extend_from_slice(text);
            self.insert(path, MountKind::Text(content));
        }
    }

    /// Adds a stub for each mount point and each symlink that its parent mount does not show.
    fn add_stubs(&mut self) {
        let mut stubs = Vec::new();
        for (path, mount) in &self.mounts {
            let host_kind = self.view.entries.get(path).map(|entry| &entry.kind);
            let is_file = matches!(host_kind, Some(PathKind::File | PathKind::Socket))
                || matches!(mount.kind, MountKind::Text(_));
            stubs.push((path.clone(), if is_file { Stub::File } else { Stub::Folder }));
        }
        for link in &self.view.links {
            stubs.push((link.path.clone(), Stub::Link(link.target.clone())));
        }
        for (path, stub) in stubs {
            let Some(mount) = self.parent_mount(&path) else { continue };
            let lacks_host_entry = match &mount.kind {
                MountKind::BlankFolder | MountKind::Private | MountKind::StandIn(_) | MountKind::Devices => {
                    true
                }
                MountKind::Overlay { hidden } => hidden.iter().any(|hidden_path| path.is_within(hidden_path)),
                _ => false,
            };
            if lacks_host_entry {
                mount.stubs.insert(path, stub);
            }
        }
    }
}

/// The file that `path` resolves to, if both that file and its folder are read-only in the sandbox.
fn replaceable_file(view: &View, path: &AbsPath) -> Option<AbsPath> {
    let file = resolve(path).ok().filter(|resolved| resolved.kind == PathKind::File)?.target;
    (view.at(&file) == Visibility::ReadOnly && view.enclosing(&file) == Visibility::ReadOnly).then_some(file)
}
