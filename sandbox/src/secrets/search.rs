//! The search of one tree for secrets. It advances in steps, and follows the host's changes. All its methods block.
//!
//! Each folder is watched before it is listed, so no change is missed. A folder that waits to be listed is *pending*.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::MetadataExt;

use airlock_base::{AbsPath, is_absent};

use super::file::{SecretFile, SecretFiles, SecretKind};
use super::path_maps::{has_key_above, keys_within};
use super::scope::{Finding, SearchScope};
use super::watches::{Event, Watches};
use crate::sys::mount_table::MountTable;

/// Package stores are watched only so that sessions see the host's changes, and can have very many folders.
const MAX_STORE_WATCHES: usize = 8192;
const MAX_PRIVATE_ENTRIES: usize = 64;
/// Listing a folder takes about as long as examining this many entries.
const FOLDER_COST: usize = 8;

/// The order in which folders are listed: tools' folders before projects, and then the shallowest first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Queued {
    is_project: bool,
    depth: usize,
    folder: AbsPath,
}

/// What has changed on the host since the last [`Search::take_changes`].
#[derive(Default)]
pub struct Changes {
    /// Each path, and whether it was created, removed or replaced rather than only modified.
    pub paths: BTreeMap<AbsPath, bool>,
    /// Whether `paths` is incomplete.
    pub has_overflowed: bool,
    /// Whether the secrets have changed, or the last pending folder has been searched.
    pub has_new_results: bool,
}

pub struct Search {
    scope: SearchScope,
    pub watches: Watches,
    found: SecretFiles,
    pending: BTreeSet<Queued>,
    store_queue: BTreeSet<Queued>,
    store_watches: BTreeMap<AbsPath, ()>,
    /// The outermost folders that were listed without a watch.
    unwatched: BTreeMap<AbsPath, ()>,
    /// The target of each [`Finding::Link`], by the link's path.
    links: BTreeMap<AbsPath, AbsPath>,
    /// The mounts beneath the root: each mount point with the mount's id, and whether the mount is remote.
    mounts: BTreeMap<AbsPath, (u64, bool)>,
    /// The ids of the remote mounts beneath the root.
    remote_mounts: BTreeSet<u64>,
    /// The device and inode numbers of the root. `None` if the next launch must search the whole tree again.
    root_id: Option<(u64, u64)>,
    changes: Changes,
}

impl Search {
    pub fn new(scope: SearchScope) -> io::Result<Self> {
        Ok(Self {
            scope,
            watches: Watches::new()?,
            found: SecretFiles::new(),
            pending: BTreeSet::new(),
            store_queue: BTreeSet::new(),
            store_watches: BTreeMap::new(),
            unwatched: BTreeMap::new(),
            links: BTreeMap::new(),
            mounts: BTreeMap::new(),
            remote_mounts: BTreeSet::new(),
            root_id: None,
            changes: Changes::default(),
        })
    }

    /// The secrets. A folder with many private files is hidden as a whole, so that a launch need not hide each.
    pub fn found(&self) -> SecretFiles {
        let mut counts = HashMap::<&OsStr, usize>::new();
        for (path, _) in self.found.iter().filter(|(_, secret)| secret.kind == SecretKind::PrivateMode) {
            *counts.entry(path.ancestor_keys().nth(1).unwrap_or_default()).or_default() += 1;
        }
        counts.retain(|folder, count| {
            *count > MAX_PRIVATE_ENTRIES && {
                let folder = AbsPath::from_root(folder);
                self.scope.tool_folders.contains(&folder) && !self.scope.must_stay_visible(&folder)
            }
        });
        let single = self
            .found
            .iter()
            .filter(|(path, _)| !path.ancestor_keys().any(|above| counts.contains_key(above)));
        let folders = counts
            .keys()
            .map(|folder| (AbsPath::from_root(folder), SecretFile::without_copy(SecretKind::PrivateMode)));
        single.map(|(path, secret)| (path.clone(), secret.clone())).chain(folders).collect()
    }

    pub fn pending(&self) -> impl Iterator<Item = &AbsPath> {
        self.pending.iter().map(|queued| &queued.folder)
    }

    pub fn has_work(&self) -> bool {
        !self.pending.is_empty() || !self.store_queue.is_empty()
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    /// Makes every folder pending whose changes inotify cannot have reported.
    pub fn invalidate_unwatched(&mut self, table: &MountTable) {
        let root = self.scope.root.clone();
        let beneath = table.entries.iter().filter(|entry| entry.mount_point.is_beneath(&root));
        let mounts = beneath.map(|entry| (entry.mount_point.clone(), (entry.id, entry.is_remote))).collect();
        let old_mounts = std::mem::replace(&mut self.mounts, mounts);
        self.note_remote_mounts(table);
        if self.root_id.is_none() || self.root_id != self.current_root_id() || table.is_remote(&root) {
            self.root_id = self.current_root_id();
            return self.examine_again(&root);
        }
        let mount_points = old_mounts.keys().chain(self.mounts.keys());
        let mut outdated: Vec<AbsPath> = mount_points
            .filter(|path| old_mounts.get(*path) != self.mounts.get(*path))
            .filter(|path| path.parent().is_some_and(|parent| self.watches.contains(&parent)))
            .cloned()
            .collect();
        outdated.extend(self.unwatched.keys().cloned());
        // A link's target can be outside the tree.
        outdated.extend(self.links.keys().cloned());
        outdated.iter().for_each(|path| self.examine_again(path));
    }

    /// Call this before pending folders are listed, because a remote mount can hang.
    pub fn note_remote_mounts(&mut self, table: &MountTable) {
        let remote = table
            .entries
            .iter()
            .filter(|entry| entry.is_remote && entry.mount_point.is_beneath(&self.scope.root));
        self.remote_mounts = remote.map(|entry| entry.id).collect();
    }

    /// Handles the changes that inotify has reported.
    pub fn follow_changes(&mut self) -> io::Result<()> {
        let events = self.watches.take_events()?;
        // The watches move with the root, but each change is examined at its old path. The root may be moved back.
        if !events.is_empty() && self.root_id != self.current_root_id() {
            self.root_id = None;
        }
        for event in events {
            let is_replaced = matches!(event, Event::Replaced(_));
            match event {
                Event::Overflow => {
                    self.changes.has_overflowed = true;
                    self.examine_again(&self.scope.root.clone());
                    break;
                }
                Event::Modified(path) if self.is_still_searched_folder(&path) => {}
                Event::Replaced(path) | Event::Modified(path) => {
                    // An earlier event can have ended the search of the folder.
                    if path == self.scope.root
                        || path.parent().is_some_and(|parent| self.watches.contains(&parent))
                    {
                        self.examine_again(&path);
                    }
                    // A mount that has covered the old file is gone.
                    self.changes.has_new_results |= is_replaced && self.found.contains_key(&path);
                    *self.changes.paths.entry(path).or_default() |= is_replaced;
                }
            }
        }
        Ok(())
    }

    /// Lists pending folders until about `budget` entries have been examined.
    pub fn advance(&mut self, mut budget: usize) {
        while budget > 0
            && let Some(Queued { folder, .. }) = self.pending.pop_first()
        {
            budget = budget.saturating_sub(self.list(&folder));
            self.changes.has_new_results |= self.pending.is_empty();
        }
    }

    /// Lists pending folders until none is left for which `is_needed` holds.
    pub fn complete(&mut self, is_needed: impl Fn(&AbsPath) -> bool) {
        loop {
            let needed: Vec<Queued> =
                self.pending.extract_if(.., |queued| is_needed(&queued.folder)).collect();
            if needed.is_empty() {
                return;
            }
            for Queued { folder, .. } in needed {
                self.list(&folder);
            }
            self.changes.has_new_results = true;
        }
    }

    /// Watches folders of package stores, once no folder is pending.
    pub fn watch_stores(&mut self, mut budget: usize) {
        while budget > 0
            && self.pending.is_empty()
            && let Some(Queued { folder, .. }) = self.store_queue.pop_first()
        {
            if self.store_watches.len() >= MAX_STORE_WATCHES {
                return self.store_queue.clear();
            }
            budget = budget.saturating_sub(FOLDER_COST);
            if self.is_remote(&folder) || !self.watches.add(&folder) {
                continue;
            }
            self.store_watches.insert(folder.clone(), ());
            for entry in folder.read_dir().into_iter().flatten().flatten() {
                budget = budget.saturating_sub(1);
                if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) {
                    self.store_queue.insert(self.queued(folder.join(entry.file_name())));
                }
            }
        }
    }

    /// This cannot tell a new root from a removed one, whose numbers it may have got. The end of the watch tells that.
    fn current_root_id(&self) -> Option<(u64, u64)> {
        self.scope.root.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
    }

    fn queued(&self, folder: AbsPath) -> Queued {
        let is_project = !self.scope.tool_folders.contains(&folder);
        Queued { is_project, depth: folder.ancestor_keys().count(), folder }
    }

    fn is_remote(&self, path: &AbsPath) -> bool {
        // A mount moves with the folder above it, so it is also recognised by its id.
        self.mounts.get(path).is_some_and(|(_, is_remote)| *is_remote)
            || (!self.remote_mounts.is_empty()
                && mount_id_at(path).is_some_and(|id| self.remote_mounts.contains(&id)))
    }

    /// Whether `path` is a watched folder whose new mode leaves its search as it is.
    fn is_still_searched_folder(&self, path: &AbsPath) -> bool {
        self.watches.contains(path)
            && (self.scope.is_in_store(path) || matches!(self.scope.examine(path, true), Finding::Folder))
    }

    /// Forgets what is known about `path` and everything beneath it, and examines `path`.
    fn examine_again(&mut self, path: &AbsPath) {
        let old_secrets: Vec<_> =
            keys_within(&self.found, path).iter().filter_map(|key| self.found.remove_entry(key)).collect();
        let own = self.queued(path.clone());
        let was_listed = self.watches.contains(path) || self.unwatched.contains_key(path);
        for queue in [&mut self.pending, &mut self.store_queue] {
            if !queue.remove(&own) && was_listed {
                queue.retain(|queued| !queued.folder.is_beneath(path));
            }
        }
        self.watches.remove_tree(path);
        for set in [&mut self.unwatched, &mut self.store_watches] {
            keys_within(set, path).iter().for_each(|key| set.remove(key).unwrap_or_default());
        }
        let unlinked: Vec<AbsPath> =
            keys_within(&self.links, path).iter().filter_map(|link| self.links.remove(link)).collect();
        let had_new_results = self.changes.has_new_results;

        if *path == self.scope.root {
            self.pending.insert(own);
        } else if self.is_remote(path) {
            self.examine(path.clone(), true);
        } else if let Ok(metadata) = path.symlink_metadata() {
            self.examine(path.clone(), metadata.is_dir());
        }
        let linked = self.links.iter().filter(|(_, target)| target.is_within(path));
        for (link, target) in linked.map(|(link, target)| (link.clone(), target.clone())).collect::<Vec<_>>()
        {
            self.examine_link_target(&link, target);
        }
        let is_unchanged =
            matches!(&old_secrets[..], [(old_path, old)] if self.found.get(old_path) == Some(old));
        if !old_secrets.is_empty() {
            self.changes.has_new_results = had_new_results || !is_unchanged;
        }
        for target in unlinked {
            if !self.links.values().any(|other| *other == target) {
                self.changes.has_new_results |= self.found.remove(&target).is_some();
                if self.scope.covers(&target) {
                    self.examine(target, false);
                }
            }
        }
    }

    /// Returns the cost of the listing.
    fn list(&mut self, folder: &AbsPath) -> usize {
        if !self.watches.add(folder) && !has_key_above(&self.unwatched, folder) {
            self.unwatched.insert(folder.clone(), ());
        }
        let mut cost = FOLDER_COST;
        let listed = folder.read_dir().and_then(|entries| {
            for entry in entries {
                let entry = entry?;
                cost += 1;
                match entry.file_type() {
                    Err(error) if is_absent(&error) => {}
                    file_type => self.examine(folder.join(entry.file_name()), file_type?.is_dir()),
                }
            }
            Ok(())
        });
        if listed.is_err_and(|error| !is_absent(&error)) {
            self.unwatched.insert(folder.clone(), ());
            self.add_secret(folder.clone(), SecretFile::without_copy(SecretKind::Unsearchable));
        }
        cost
    }

    fn examine(&mut self, path: AbsPath, is_folder: bool) {
        // Even reading the mode of a remote folder can hang.
        if is_folder && self.is_remote(&path) {
            return self.add_secret(path, SecretFile::without_copy(SecretKind::Unsearchable));
        }
        let finding =
            match (path.parent().is_some_and(|parent| self.store_watches.contains_key(&parent)), is_folder) {
                (true, true) => Finding::StoreFolder,
                (true, false) => Finding::Nothing,
                (false, _) => self.scope.examine(&path, is_folder),
            };
        match finding {
            Finding::Nothing => {}
            Finding::Secret(secret) => self.add_secret(path, secret),
            Finding::Folder => drop(self.pending.insert(self.queued(path))),
            Finding::StoreFolder => drop(self.store_queue.insert(self.queued(path))),
            Finding::Link(target) => {
                self.links.insert(path.clone(), target.clone());
                self.examine_link_target(&path, target);
            }
        }
    }

    fn examine_link_target(&mut self, link: &AbsPath, target: AbsPath) {
        if let Some(secret) = SearchScope::examine_link_target(link, &target) {
            self.add_secret(target, secret);
        }
    }

    fn add_secret(&mut self, path: AbsPath, secret: SecretFile) {
        if self.found.get(&path) != Some(&secret) {
            self.found.insert(path, secret);
            self.changes.has_new_results = true;
        }
    }
}

/// This asks no file system's server.
#[cfg(target_os = "linux")]
fn mount_id_at(path: &AbsPath) -> Option<u64> {
    use crate::sys::linux::mount::{mount_id, open_path};
    open_path(path).and_then(mount_id).ok()
}

#[cfg(not(target_os = "linux"))]
fn mount_id_at(_: &AbsPath) -> Option<u64> {
    None
}
