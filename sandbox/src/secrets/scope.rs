//! A tree that is searched for secrets, and what each of its entries means for that search.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use airlock_base::resolve::resolve;
use airlock_base::{AbsPath, is_absent};
use serde::{Deserialize, Serialize};

use super::file::{SecretFile, SecretFiles, SecretKind};
use crate::scan::is_dependency_folder;
use crate::secret_names::{NameKind, is_git_config, is_in_git_dir, kind_by_name, kind_in_tool_folder};
use crate::sys::mount_table::MountTable;
use crate::tool_folders::ToolFolders;

/// The folders of a git directory that contain no configuration.
const GIT_BULK_FOLDERS: [&str; 7] = ["objects", "refs", "logs", "hooks", "info", "lfs", "rr-cache"];
/// A file with no extension is searched for a private key only if its size is in this range.
const KEY_SIZES: std::ops::Range<u64> = 100..16 << 10;
const READABLE_BY_OTHERS: u32 = 0o044;
const EXECUTABLE: u32 = 0o100;

/// A tree that is searched for secrets. Every path has its symlinks resolved.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SearchScope {
    /// The top of the tree.
    pub root: AbsPath,
    /// Where a file's mode decides too.
    pub tool_folders: ToolFolders,
    /// Toolchains and package caches. They hold downloaded files, so they are not searched.
    pub package_stores: Vec<AbsPath>,
    /// The paths that are hidden anyway, or that another scope covers.
    pub skipped: Vec<AbsPath>,
    /// Folders with settings that tools need. Their own mode does not hide them or the folders above them.
    pub settings_folders: Vec<AbsPath>,
}

/// What one entry means for a search.
pub(super) enum Finding {
    Nothing,
    Secret(SecretFile),
    /// A folder to search.
    Folder,
    /// A folder in a package store.
    StoreFolder,
    /// A symlink whose name says that the file it leads to can hold secrets. That file need not exist yet.
    Link(LinkTarget),
    /// Nothing now, but that can change with no change of this entry.
    Undecided,
}

/// Where a symlink leads.
#[derive(PartialEq, Eq)]
pub(super) struct LinkTarget {
    pub path: AbsPath,
    /// The other symlinks on the way.
    through: Vec<AbsPath>,
}

impl LinkTarget {
    /// Whether a change at `top` can change what the symlink shows.
    pub fn depends_on(&self, top: &AbsPath) -> bool {
        self.through.iter().chain([&self.path]).any(|path| path.is_within(top))
    }
}

impl SearchScope {
    /// The secrets that a complete search would find at `path`, at its real path, or at a folder above those.
    pub fn secrets_on_the_way_to(&self, path: &AbsPath, mounts: &MountTable) -> SecretFiles {
        let mut secrets = SecretFiles::from_iter(self.secret_at(path, mounts));
        if !mounts.is_remote(path)
            && let Ok(resolved) = resolve(path)
        {
            secrets.extend(self.secret_at(&resolved.target, mounts));
        }
        secrets
    }

    fn secret_at(&self, path: &AbsPath, mounts: &MountTable) -> Option<(AbsPath, SecretFile)> {
        let ancestors: Vec<AbsPath> =
            path.self_and_ancestors().filter(|it| it.is_beneath(&self.root)).collect();
        for ancestor in ancestors.into_iter().rev() {
            if mounts.remote_mount_points().any(|mount_point| *mount_point == ancestor) {
                return Some((ancestor, SecretFile::without_copy(SecretKind::Unsearchable)));
            }
            match self.examine(&ancestor, ancestor.symlink_metadata().ok()?.is_dir()) {
                Finding::Folder => {}
                Finding::Secret(secret) => return Some((ancestor, secret)),
                Finding::Link(target) => {
                    return Self::examine_link_target(&ancestor, &target.path).map(|it| (target.path, it));
                }
                Finding::Nothing | Finding::StoreFolder | Finding::Undecided => return None,
            }
        }
        None
    }

    /// Whether a search reaches the entries of `folder`.
    pub fn covers(&self, folder: &AbsPath) -> bool {
        folder.is_within(&self.root) && !self.skipped.iter().any(|skipped| folder.is_within(skipped))
    }

    pub(super) fn is_in_store(&self, path: &AbsPath) -> bool {
        self.package_stores.iter().any(|store| path.is_within(store))
    }

    /// Examines the entry at `path`, whose folder is searched. Most entries are judged by their names alone.
    pub(super) fn examine(&self, path: &AbsPath, is_folder: bool) -> Finding {
        let is_in_tool_folder = self.tool_folders.contains(path);
        if (is_folder || is_in_tool_folder) && self.skipped.contains(path) {
            Finding::Nothing
        } else if is_folder {
            self.examine_folder(path, is_in_tool_folder)
        } else if is_in_git_dir(path) && !is_git_config(path) {
            Finding::Nothing
        } else {
            self.examine_file(path, is_in_tool_folder)
        }
    }

    /// The file at `target`, judged by the name of the `link` that leads to it.
    pub(super) fn examine_link_target(link: &AbsPath, target: &AbsPath) -> Option<SecretFile> {
        target.symlink_metadata().ok().filter(Metadata::is_file)?;
        SecretFile::read(target, link.file_name()?, kind_in_tool_folder(link)?)
    }

    /// The kind of secret that the name of the file at `path` suggests.
    pub(super) fn kind_of_name(&self, path: &AbsPath) -> Option<NameKind> {
        if self.tool_folders.contains(path) { kind_in_tool_folder(path) } else { kind_by_name(path) }
    }

    fn examine_folder(&self, folder: &AbsPath, is_in_tool_folder: bool) -> Finding {
        let is_git_bulk = GIT_BULK_FOLDERS.iter().any(|name| folder.is_named(name)) && is_in_git_dir(folder);
        let is_cargo_target = folder.is_named("target") && folder.join("CACHEDIR.TAG").exists();
        if self.package_stores.contains(folder) {
            Finding::StoreFolder
        } else if is_git_bulk || is_dependency_folder(folder) {
            Finding::Nothing
        } else if is_cargo_target {
            Finding::Undecided
        } else if is_in_tool_folder
            && folder.symlink_metadata().is_ok_and(|metadata| is_private(&metadata))
            && !self.must_stay_visible(folder)
        {
            Finding::Secret(SecretFile::without_copy(SecretKind::PrivateMode))
        } else {
            Finding::Folder
        }
    }

    /// Programs create shared folders such as `~/.config` with the mode 0700, so that mode says nothing about them.
    pub(super) fn must_stay_visible(&self, folder: &AbsPath) -> bool {
        let mut needed =
            self.tool_folders.shared.iter().chain(&self.package_stores).chain(&self.settings_folders);
        needed.any(|needed| needed.is_within(folder))
    }

    fn examine_file(&self, path: &AbsPath, is_in_tool_folder: bool) -> Finding {
        let named = self.kind_of_name(path);
        if named.is_none() && !is_in_tool_folder && path.extension().is_some() {
            return Finding::Nothing;
        }
        let metadata = match path.symlink_metadata() {
            Ok(metadata) => metadata,
            Err(error) if is_absent(&error) => return Finding::Nothing,
            // A sandbox cannot reach the file either, until the mode of a folder above it changes.
            Err(_) => return Finding::Undecided,
        };
        if metadata.is_symlink() && named.is_some() {
            return examine_link(path, is_in_tool_folder);
        }
        let is_data = metadata.mode() & EXECUTABLE == 0;
        let could_be_key = path.extension().is_none() && KEY_SIZES.contains(&metadata.len()) && is_data;
        let secret = match named.or(could_be_key.then_some(NameKind::PossibleKey)) {
            _ if !metadata.is_file() => None,
            None | Some(NameKind::PossibleKey) if is_in_tool_folder && is_data && is_private(&metadata) => {
                Some(SecretFile::without_copy(SecretKind::PrivateMode))
            }
            Some(kind) => SecretFile::read(path, path.file_name().unwrap_or(OsStr::new("")), kind),
            None => None,
        };
        secret.map_or(Finding::Nothing, Finding::Secret)
    }
}

fn examine_link(link: &AbsPath, is_in_tool_folder: bool) -> Finding {
    let Ok(resolved) = resolve(link) else { return Finding::Undecided };
    let through: Vec<AbsPath> =
        resolved.links.into_iter().map(|other| other.path).filter(|other| other != link).collect();
    // A session can make a symlink in its project, and must not hide other files from other sessions with it.
    if is_in_tool_folder || link.parent().is_some_and(|folder| resolved.target.is_beneath(&folder)) {
        Finding::Link(LinkTarget { path: resolved.target, through })
    } else if through.is_empty() {
        Finding::Nothing
    } else {
        Finding::Undecided
    }
}

fn is_private(metadata: &Metadata) -> bool {
    metadata.mode() & READABLE_BY_OTHERS == 0
}
