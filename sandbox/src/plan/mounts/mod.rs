//! Chooses the mounts that enforce a [`View`].

mod system_folders;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt;
use std::io::Read;

use airlock_base::AbsPath;
use airlock_base::git::exclude;
use airlock_base::resolve::{PathKind, resolve};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::layer::LayerRules;
use super::rule::{Access, FsPolicy};
use super::view::{View, Visibility};
use crate::scan::open_regular_no_symlinks;
use crate::secrets::SecretFiles;

/// Text is appended only to a file below this size, because the whole copy is sent as part of the plan.
const MAX_COPIED_SIZE: u64 = 1 << 20;

/// What is mounted at a path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum MountKind {
    /// The host's file or folder, read-only.
    ReadOnly,
    /// The host's file or folder, writable.
    Writable,
    /// The host's folder, with some entries left out. Unlike a mount on each entry, an overlay keeps an
    /// entry hidden when the host replaces that entry or creates it later.
    Overlay {
        /// The paths that are left out, at any depth.
        hidden: BTreeSet<AbsPath>,
        /// For some of those paths, the file that the sandbox sees instead.
        copies: BTreeMap<AbsPath, ByteBuf>,
        /// What the sandbox can do with the other files.
        mode: OverlayMode,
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

/// What a sandbox can do with the files of an overlay.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum OverlayMode {
    /// It can read them.
    ReadOnly,
    /// It can read those that every user can read.
    AsNobody,
    /// It can read them, and its changes go to the private layer.
    Layered,
}

impl MountKind {
    fn overlay(mode: OverlayMode) -> Self {
        Self::Overlay { hidden: BTreeSet::new(), copies: BTreeMap::new(), mode }
    }
}

impl fmt::Display for MountKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ReadOnly => out.write_str("read-only"),
            Self::Writable => out.write_str("writable"),
            Self::Overlay { hidden, mode, .. } => {
                let access = match mode {
                    OverlayMode::ReadOnly => "read-only",
                    OverlayMode::AsNobody => "read-only with the rights of nobody",
                    OverlayMode::Layered => "writable into the private layer",
                };
                write!(out, "{access}, without {} names", hidden.len())
            }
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

/// What decides the mounts, besides the view and the policy.
pub(super) struct Options<'a> {
    pub secrets: &'a SecretFiles,
    pub layer: Option<&'a LayerRules>,
    pub lacks_broker: bool,
    pub hides_root_files: bool,
    /// A visible path that gets a mount even if it needs none.
    pub extra_mount: Option<&'a AbsPath>,
}

/// Returns the mounts by mount point.
pub(super) fn choose_mounts(
    view: &View,
    policy: &FsPolicy,
    options: &Options<'_>,
) -> BTreeMap<AbsPath, Mount> {
    let mut builder = MountsBuilder { view, options, mounts: BTreeMap::new() };
    builder.insert(&AbsPath::from_root("/"), MountKind::BlankFolder);
    let overlay_paths = builder.add_view_entries();
    if let Some(path) = options.extra_mount.filter(|path| !builder.mounts.contains_key(*path)) {
        let is_writable = view.at(path) == Visibility::Writable;
        builder.insert(path, if is_writable { MountKind::Writable } else { MountKind::ReadOnly });
    }
    builder.insert(&AbsPath::from_root("/dev"), MountKind::Devices);
    builder.insert(&AbsPath::from_root("/proc"), MountKind::Processes);
    builder.add_stand_ins(&policy.stand_ins);
    for mount_point in options.layer.iter().flat_map(|layer| &layer.mount_points) {
        builder.insert(mount_point, MountKind::overlay(OverlayMode::Layered));
    }
    let trees = [&policy.home].into_iter().chain(policy.scopes.iter().map(|scope| &scope.root));
    builder.add_overlays(overlay_paths, &trees.collect::<Vec<_>>());
    match options.layer {
        Some(layer) => builder.add_direct_mounts(layer.read_only_grants()),
        None => builder.add_direct_mounts(policy.toolchains.iter()),
    }
    if options.hides_root_files {
        builder.add_system_overlays(&policy.home);
    }
    builder.add_git_configs();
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
    if options.lacks_broker {
        builder.add_unmovable_folders();
    }
    builder.add_stubs();
    if let Some(storage) = policy.layer.as_ref().and_then(|layer| layer.storage.as_ref()) {
        builder.keep_caches(policy.layer.iter().flat_map(|layer| &layer.caches), &storage.caches);
    }
    builder.mounts
}

struct MountsBuilder<'a> {
    view: &'a View,
    options: &'a Options<'a>,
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
                (ReadOnly, Private, PathKind::Absent { from })
                    if from.parent().is_some_and(|it| it.is_dir()) =>
                {
                    overlay_paths.push(from.clone());
                    MountKind::Private
                }
                (_, Private, PathKind::Dir) | (Hidden | Private, Private, _) => MountKind::Private,
                (_, _, kind) if !kind.exists() => continue,
                (_, Hidden, PathKind::Dir) => MountKind::BlankFolder,
                (_, Hidden, PathKind::File) if self.options.secrets.contains_key(path) => {
                    MountKind::Text(self.options.secrets[path].copy_or_notice().into_vec())
                }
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

    /// One overlay on each of `trees` hides all the paths beneath it. Any other path gets an overlay on its parent.
    fn add_overlays(&mut self, paths: Vec<AbsPath>, trees: &[&AbsPath]) {
        // The set sorts the folders, so that an outer overlay is added before the paths in inner folders are handled.
        let mut folders_and_paths = BTreeSet::new();
        for path in paths {
            let (Some(mount_point), Some(parent)) = (self.parent_mount_point(&path), path.parent()) else {
                continue;
            };
            let tree =
                trees.iter().filter(|tree| path.is_beneath(tree)).max_by_key(|tree| tree.as_os_str().len());
            let folder =
                tree.map_or(
                    parent,
                    |tree| if tree.is_within(&mount_point) { (*tree).clone() } else { mount_point },
                );
            folders_and_paths.insert((folder, path));
        }
        for (folder, path) in folders_and_paths {
            let is_overlay = |mount: &mut Mount| matches!(mount.kind, MountKind::Overlay { .. });
            let is_new_tree = trees.contains(&&folder) && !self.mounts.contains_key(&folder);
            if is_new_tree || !self.parent_mount(&path).is_some_and(is_overlay) {
                self.insert(&folder, MountKind::overlay(OverlayMode::ReadOnly));
            }
            let copy = self.options.secrets.get(&path).and_then(|secret| secret.copy.clone());
            if let Some(Mount { kind: MountKind::Overlay { hidden, copies, .. }, .. }) =
                self.parent_mount(&path)
            {
                copies.extend(copy.map(|copy| (path.clone(), copy)));
                hidden.insert(path);
            }
        }
    }

    /// Mounts each of `folders` directly instead of through an overlay, whose first lookup of a path is several times
    /// slower, and which would show the private layer's files.
    fn add_direct_mounts<'p>(&mut self, folders: impl Iterator<Item = &'p AbsPath>) {
        for resolved in folders.filter(|path| path.is_dir()).filter_map(|path| resolve(path).ok()) {
            let path = &resolved.target;
            if resolved.kind == PathKind::Dir
                && self.view.at(path) == Visibility::ReadOnly
                && !self.mounts.contains_key(path)
                && let Some(Mount { kind: MountKind::Overlay { hidden, .. }, .. }) = self.parent_mount(path)
                && !hidden.iter().any(|hidden_path| hidden_path.is_within(path))
            {
                self.insert(path, MountKind::ReadOnly);
            }
        }
    }

    /// A repository's configuration stays writable, so its copy is mounted although no rule hides the file.
    fn add_git_configs(&mut self) {
        for (path, secret) in self.options.secrets {
            if self.view.at(path) == Visibility::Writable {
                self.insert(path, MountKind::Text(secret.copy_or_notice().into_vec()));
            }
        }
    }

    /// Keeps the private `caches` in `storage`. A cache with mounts in it stays in memory, because their mount points
    /// would have to be created among the files of earlier sessions.
    fn keep_caches<'p>(&mut self, caches: impl Iterator<Item = &'p AbsPath>, storage: &AbsPath) {
        for cache in caches {
            if let Some(mount) = self.mounts.get_mut(cache)
                && mount.kind == MountKind::Private
                && mount.stubs.is_empty()
            {
                mount.kind = MountKind::StandIn(cache.stored_in(storage));
            }
        }
    }

    fn add_generated_file(&mut self, path: &AbsPath, content: &[u8]) {
        let folder = path.parent().and_then(|parent| self.mounts.get(&parent)).map(|mount| &mount.kind);
        let is_new =
            path.starts_with("/dev") || matches!(folder, Some(MountKind::Private | MountKind::StandIn(_)));
        let mount_point = if is_new { Some(path.clone()) } else { replaceable_file(self.view, path) };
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
        // A generated file in a stand-in takes the place of the host's symlink.
        let is_text = |path| matches!(self.mounts.get(path), Some(Mount { kind: MountKind::Text(_), .. }));
        for link in self.view.links.iter().filter(|link| !is_text(&link.path)) {
            stubs.push((link.path.clone(), Stub::Link(link.target.clone())));
        }
        for (path, stub) in stubs {
            let is_in_layer = self.options.layer.is_some_and(|layer| layer.is_writable_by_default(&path));
            let Some(mount) = self.parent_mount(&path) else { continue };
            let lacks_host_entry = match &mount.kind {
                MountKind::BlankFolder | MountKind::Private | MountKind::StandIn(_) | MountKind::Devices => {
                    true
                }
                // An earlier session may have removed the entry, or put a symlink in the way.
                MountKind::Overlay { mode: OverlayMode::Layered, .. } if is_in_layer => true,
                MountKind::Overlay { hidden, .. } => path.ancestor_keys().any(|key| hidden.contains(key)),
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
