//! The search of one tree for secrets. It advances in steps, and follows the host's changes. All its methods block.
//!
//! Each folder is watched before it is listed, so no change is missed. A folder that waits to be listed is *pending*.
//! Whatever no watch covers is examined again at each launch.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::MetadataExt;

use airlock_base::{AbsPath, is_absent};

use super::file::{SecretFile, SecretFiles, SecretKind};
use super::found::Found;
use super::path_maps::{has_key_above, keys_within, take_within};
use super::scope::{Finding, SearchScope};
use super::watches::{EntryType, Event, Watches};
use crate::sys::mount_table::MountTable;

/// Package stores are watched only so that sessions see the host's changes, and can have very many folders.
const MAX_STORE_WATCHES: usize = 8192;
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
    found: Found,
    pending: BTreeSet<Queued>,
    store_queue: BTreeSet<Queued>,
    store_watches: BTreeMap<AbsPath, ()>,
    /// The outermost folders that were listed without a watch.
    unwatched: BTreeMap<AbsPath, ()>,
    /// The entries whose results can change with no event: each [`Finding::Undecided`], and each file with the name of
    /// a secret that has no watch.
    undecided: BTreeMap<AbsPath, ()>,
    /// Every mount point beneath the root that was seen at or since the last launch.
    mount_points: BTreeSet<AbsPath>,
    remote_mount_points: BTreeSet<AbsPath>,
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
            found: Found::default(),
            pending: BTreeSet::new(),
            store_queue: BTreeSet::new(),
            store_watches: BTreeMap::new(),
            unwatched: BTreeMap::new(),
            undecided: BTreeMap::new(),
            mount_points: BTreeSet::new(),
            remote_mount_points: BTreeSet::new(),
            remote_mounts: BTreeSet::new(),
            root_id: None,
            changes: Changes::default(),
        })
    }

    pub fn found(&self) -> SecretFiles {
        self.found.secrets(&self.scope)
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

    /// Examines again whatever can have changed with no event.
    pub fn invalidate_unwatched(&mut self, table: &MountTable) {
        let root = self.scope.root.clone();
        let old_mount_points = std::mem::take(&mut self.mount_points);
        self.note_mounts(table);
        if self.root_id.is_none() || self.root_id != self.current_root_id() || table.is_remote(&root) {
            self.root_id = self.current_root_id();
            return self.examine_again(&root);
        }
        // A mount point comes after those above it, so no path is looked up through a new remote mount.
        for path in &old_mount_points | &self.mount_points {
            if self.is_in_watched_folder(&path) && (self.is_remote(&path) || !self.watches.is_current(&path))
            {
                self.examine_again(&path);
            }
        }
        let unwatched: Vec<AbsPath> = self.unwatched.keys().cloned().collect();
        unwatched.iter().for_each(|folder| self.examine_again(folder));
        // A link's target can be outside the tree.
        let entries: Vec<AbsPath> = self.undecided.keys().chain(self.found.links()).cloned().collect();
        entries.iter().for_each(|path| self.examine_again(path));
    }

    /// Call this before pending folders are listed, because a remote mount can hang.
    pub fn note_mounts(&mut self, table: &MountTable) {
        let is_beneath = |path: &&AbsPath| path.is_beneath(&self.scope.root);
        let beneath = || table.entries.iter().filter(|entry| is_beneath(&&entry.mount_point));
        self.mount_points.extend(beneath().map(|entry| entry.mount_point.clone()));
        self.remote_mounts = beneath().filter(|entry| entry.is_remote).map(|entry| entry.id).collect();
        self.remote_mount_points = table.remote_mount_points().filter(is_beneath).cloned().collect();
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
                // The folder's old mode may have kept entries from being examined.
                Event::Modified(path) if self.is_still_searched_folder(&path) => {
                    keys_within(&self.undecided, &path).iter().for_each(|entry| self.examine_again(entry));
                }
                Event::BeingWritten(path) => {
                    self.examine_unfinished(&path);
                    self.changes.paths.entry(path).or_default();
                }
                Event::Replaced(path) | Event::Modified(path) => {
                    // An earlier event can have ended the search of the folder.
                    if path == self.scope.root || self.is_in_watched_folder(&path) {
                        self.examine_again(&path);
                    }
                    self.found.links_to(&path).iter().for_each(|link| self.examine_again(link));
                    // A mount that has covered the old file is gone.
                    self.changes.has_new_results |= is_replaced && self.found.contains(&path);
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
            if self.is_remote(&folder) || !self.watches.add(&folder, EntryType::Folder) {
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
        self.remote_mount_points.contains(path)
            || (!self.remote_mounts.is_empty()
                && mount_id_at(path).is_some_and(|id| self.remote_mounts.contains(&id)))
    }

    fn is_in_watched_folder(&self, path: &AbsPath) -> bool {
        path.parent().is_some_and(|parent| self.watches.has_folder(&parent))
    }

    /// Whether `path` is a watched folder whose new mode leaves its search as it is.
    fn is_still_searched_folder(&self, path: &AbsPath) -> bool {
        self.watches.has_folder(path)
            && (self.scope.is_in_store(path) || matches!(self.scope.examine(path, true), Finding::Folder))
    }

    /// Forgets what is known about `path` and everything beneath it, and examines `path`.
    fn examine_again(&mut self, path: &AbsPath) {
        let old = self.found.take_within(path);
        let own = self.queued(path.clone());
        let was_listed = self.watches.has_folder(path) || self.unwatched.contains_key(path);
        for queue in [&mut self.pending, &mut self.store_queue] {
            if !queue.remove(&own) && was_listed {
                queue.retain(|queued| !queued.folder.is_beneath(path));
            }
        }
        self.watches.remove_tree(path);
        for set in [&mut self.unwatched, &mut self.store_watches, &mut self.undecided] {
            take_within(set, path);
        }
        let had_new_results = self.changes.has_new_results;

        if *path == self.scope.root {
            self.pending.insert(own);
        } else if self.is_remote(path) {
            self.examine(path.clone(), true);
        } else {
            match path.symlink_metadata() {
                Ok(metadata) => self.examine(path.clone(), metadata.is_dir()),
                Err(error) if is_absent(&error) => {}
                Err(_) => drop(self.undecided.insert(path.clone(), ())),
            }
        }
        if !old.is_empty() {
            self.changes.has_new_results = had_new_results || !self.found.includes(&old);
        }
    }

    /// Examines a file that is being written, and the links to it. Saving a file empties it first, so it does not stop
    /// being a secret before it is closed.
    fn examine_unfinished(&mut self, file: &AbsPath) {
        let mut names = self.found.links_to(file);
        names.extend(self.is_in_watched_folder(file).then(|| file.clone()));
        for name in names {
            let old = self.found.get(&name);
            self.examine_again(&name);
            if let Some(secret) = old.filter(|_| name.symlink_metadata().is_ok_and(|entry| !entry.is_dir())) {
                self.found.restore(&name, secret);
            }
        }
    }

    /// Returns the cost of the listing.
    fn list(&mut self, folder: &AbsPath) -> usize {
        if !self.watches.add(folder, EntryType::Folder) && !has_key_above(&self.unwatched, folder) {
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
        let is_in_store = path.parent().is_some_and(|parent| self.store_watches.contains_key(&parent));
        if !is_in_store
            && !is_folder
            && self.scope.kind_of_name(&path).is_some()
            && !self.watches.add(&path, EntryType::File)
        {
            self.undecided.insert(path.clone(), ());
        }
        let finding = match (is_in_store, is_folder) {
            (true, true) => Finding::StoreFolder,
            (true, false) => Finding::Nothing,
            (false, _) => self.scope.examine(&path, is_folder),
        };
        match finding {
            Finding::Nothing => {}
            Finding::Undecided => drop(self.undecided.insert(path, ())),
            Finding::Secret(secret) => self.add_secret(path, secret),
            Finding::Folder => drop(self.pending.insert(self.queued(path))),
            Finding::StoreFolder => drop(self.store_queue.insert(self.queued(path))),
            Finding::Link(target) => self.changes.has_new_results |= self.found.add_link(path, target),
        }
    }

    fn add_secret(&mut self, path: AbsPath, secret: SecretFile) {
        self.found.add(path, secret);
        self.changes.has_new_results = true;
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
