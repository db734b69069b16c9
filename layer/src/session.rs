//! One session's use of its workspace's layer.
//!
//! The session's folder has a subfolder for each overlay, which the sandbox's first process creates. That subfolder
//! contains `upper`, `work`, and the symlink `mount-point`.

use std::fs::{self, File, TryLockError};
use std::io;

use airlock_base::folder::create_private;
use airlock_base::{AbsPath, is_absent};

use crate::entries::{children, remove, status};
use crate::layer::{HomeState, Layer, boot_id};
use crate::merge::merge_upper;
use crate::outdated::{IsShown, LayerFolder, Marks};
use crate::size::{measure, shrink};

/// The option that lists the layers of an overlay has room for few. Beyond that, running sessions see later changes.
const MAX_TREES: usize = 8;

/// A session's folder in a layer. If it is dropped without [`finish`](Self::finish), the next session merges it.
pub struct SessionLayer {
    layer: Layer,
    folder: AbsPath,
    /// Locked for as long as the session runs.
    in_use: File,
    /// The trees that are lower layers of the session's overlays, the oldest first, each with a shared lock.
    earlier: Vec<(AbsPath, File)>,
}

/// What to do when a session ends.
pub struct EndSettings {
    /// The most bytes that the layer may keep.
    pub limit: Option<u64>,
    /// The folders that many programs share. Their entries are removed one by one to keep the limit.
    pub shared_folders: Vec<AbsPath>,
    /// The paths whose changes the user would expect to reach the host.
    pub reported: Vec<AbsPath>,
}

/// What the user is told about a session's layer.
#[derive(Default)]
pub struct EndReport {
    /// The [reported](EndSettings::reported) paths that the session has changed.
    pub changed: Vec<AbsPath>,
    /// The paths that were removed to keep the limit.
    pub removed: Vec<AbsPath>,
    /// Whether the kernel refused to store an upper layer in the state directory, so that the changes are gone.
    pub was_in_memory: bool,
    /// Whether the layer has changes that [`Layer::sync`] should write to the disk.
    pub needs_sync: bool,
}

/// The upper layer of one overlay.
struct Upper {
    folder: AbsPath,
    mount_point: AbsPath,
}

impl SessionLayer {
    /// Creates the folder of the session `id`. First merges or removes what earlier sessions have left.
    pub fn begin(layer: Layer, id: &str) -> io::Result<Self> {
        layer.check()?;
        layer.describe()?;
        let _lock = layer.lock()?;
        let boot = boot_id()?;
        if layer.home_state()?.unsynced_in_boot.is_some_and(|earlier| earlier != boot) {
            remove(&layer.home()).and_then(|()| remove(&layer.ended()))?;
            layer.set_home_state(&HomeState::default())?;
        }
        for abandoned in layer.abandoned_sessions()? {
            if abandoned.extension() == Some(boot.as_ref()) {
                merge_session(&layer, &abandoned)?;
            }
            remove(&abandoned)?;
        }
        let folder = layer.running().join(format!("{id}.{boot}"));
        create_private(&folder)?;
        let in_use = File::open(&folder)?;
        in_use.lock()?;
        let mut earlier = Vec::new();
        for tree in compact(&layer)? {
            let file = File::open(&tree)?;
            file.lock_shared()?;
            earlier.push((tree, file));
        }
        Ok(Self { layer, folder, in_use, earlier })
    }

    /// The workspace's layer.
    pub fn layer(&self) -> &Layer {
        &self.layer
    }

    /// The folder for the session's upper layers.
    pub fn folder(&self) -> &AbsPath {
        &self.folder
    }

    /// The trees with the changes of ended sessions, the oldest first.
    pub fn earlier(&self) -> Vec<AbsPath> {
        self.earlier.iter().map(|(tree, _)| tree.clone()).collect()
    }

    /// The folder for the caches of a session that has no overlays.
    pub fn caches(&self) -> AbsPath {
        self.layer.caches()
    }

    /// Brings the layer up to date for overlays at `mount_points`. Removes what the host has changed since, and the
    /// `denied` paths, because an earlier session may have copied the host's files there.
    pub fn prepare(
        &self,
        mount_points: &[AbsPath],
        denied: &[AbsPath],
        is_shown: IsShown<'_>,
    ) -> io::Result<()> {
        let _lock = self.layer.lock()?;
        for tree in self.earlier() {
            for mount_point in mount_points {
                if let Some(folder) = LayerFolder::open_in(&tree, mount_point)? {
                    folder.remove_outdated(is_shown)?;
                    folder.follow_removals(&mount_point.stored_in(&tree), Marks::Obey, is_shown)?;
                }
            }
            for path in denied {
                if path.parent().map_or(Ok(None), |parent| LayerFolder::open_in(&tree, &parent))?.is_some() {
                    remove(&path.stored_in(&tree))?;
                }
            }
        }
        Ok(())
    }

    /// Removes the layer's versions of the paths that the host has just `changed`. Returns whether there were any.
    pub fn remove_outdated(&self, changed: &[AbsPath], is_shown: IsShown<'_>) -> io::Result<bool> {
        let _lock = match self.layer.lock() {
            // The state directory is gone, and the daemon is about to end its sessions.
            Err(error) if is_absent(&error) => return Ok(false),
            lock => lock?,
        };
        let mut has_removed = false;
        for Upper { folder, mount_point } in uppers(&self.folder)? {
            let stored = self.stored_folders(&mount_point)?;
            for tree in LayerFolder::open(&folder, &mount_point)?.into_iter().chain(stored) {
                for path in changed.iter().filter(|path| is_shown(path)) {
                    if path.is_beneath(&mount_point) {
                        has_removed |= tree.remove_outdated_at(path, is_shown)?;
                    } else if mount_point.is_within(path) {
                        has_removed |= tree.remove_outdated(is_shown)?;
                    }
                }
            }
        }
        Ok(has_removed)
    }

    /// Whether the session or an earlier one has an entry of its own at `path`.
    pub fn has_entry(&self, path: &AbsPath) -> io::Result<bool> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(false) };
        let mut folders = self.stored_folders(&parent)?;
        for Upper { folder, mount_point } in uppers(&self.folder)? {
            if let Some(upper) =
                LayerFolder::open(&folder, &mount_point)?.filter(|_| parent.is_within(&mount_point))
            {
                folders.extend(upper.descend(&parent)?);
            }
        }
        Ok(folders.iter().any(|folder| folder.contains(name)))
    }

    /// Merges the session's changes into the workspace's layer. The session's processes must have ended.
    pub fn finish(&self, settings: &EndSettings) -> io::Result<EndReport> {
        let _lock = self.layer.lock()?;
        let mut report = EndReport::default();
        for Upper { folder, mount_point } in uppers(&self.folder)? {
            report.was_in_memory |= !folder.exists();
            let is_changed = |path: &&AbsPath| {
                path.is_beneath(&mount_point)
                    && is_file_or_has_entries(&folder.join(path.relative_to(&mount_point)))
            };
            report.changed.extend(settings.reported.iter().filter(is_changed).cloned());
        }
        self.earlier.iter().try_for_each(|(_, tree)| tree.unlock())?;
        merge_session(&self.layer, &self.folder)?;
        remove(&self.folder)?;
        self.in_use.unlock()?;

        let mut state = self.layer.home_state()?;
        // Running sessions depend on everything that the layer has.
        if let Some(limit) = settings.limit
            && !self.layer.is_in_use()?
        {
            if state.bytes > limit {
                compact(&self.layer)?;
                (state.bytes, report.removed) = shrink(&self.layer.home(), limit, &settings.shared_folders)?;
                self.layer.set_home_state(&state)?;
            }
            if self.caches().exists() {
                report.removed.extend(shrink(&self.caches(), limit, &settings.shared_folders)?.1);
            }
        }
        Ok(EndReport { needs_sync: state.unsynced_in_boot.is_some(), ..report })
    }

    /// The folder for `path` in each earlier tree that has one.
    fn stored_folders(&self, path: &AbsPath) -> io::Result<Vec<LayerFolder>> {
        self.earlier.iter().filter_map(|(tree, _)| LayerFolder::open_in(tree, path).transpose()).collect()
    }
}

/// The upper layers in a session's `folder`, the outermost first.
fn uppers(folder: &AbsPath) -> io::Result<Vec<Upper>> {
    let mut uppers = Vec::new();
    for overlay in children(folder)? {
        match fs::read_link(overlay.join("mount-point")) {
            // The sandbox was ended while it created this overlay.
            Err(error) if is_absent(&error) => {}
            target => {
                uppers.push(Upper { folder: overlay.join("upper"), mount_point: AbsPath::from_root(target?) })
            }
        }
    }
    uppers.sort_by(|left, right| left.mount_point.cmp(&right.mount_point));
    Ok(uppers)
}

fn merge_session(layer: &Layer, folder: &AbsPath) -> io::Result<()> {
    for Upper { folder, mount_point } in uppers(folder)? {
        if !is_file_or_has_entries(&folder) {
            continue;
        }
        let bytes = layer.home_state()?.bytes.saturating_add(measure(&folder)?);
        layer.set_home_state(&HomeState { bytes, unsynced_in_boot: Some(boot_id()?) })?;
        let trees = compact(layer)?;
        let tree = match trees.last() {
            Some(newest) if trees.len() >= MAX_TREES || is_unused(newest)? => newest.clone(),
            _ => layer.ended().join(trees.len().to_string()),
        };
        // Measuring has opened the folders that the session closed to their owner.
        LayerFolder::open(&folder, &mount_point)?.iter().try_for_each(LayerFolder::confirm_later_changes)?;
        merge_upper(&folder, &mount_point, &tree)?;
        if let Some(merged) = LayerFolder::open_in(&tree, &mount_point)? {
            merged.follow_removals(&mount_point.stored_in(&tree), Marks::Update, &|_| true)?;
        }
    }
    Ok(())
}

/// Merges the trees into one if no session uses them. Returns the trees, the oldest first.
fn compact(layer: &Layer) -> io::Result<Vec<AbsPath>> {
    create_private(&layer.home())?;
    let mut trees = layer.trees()?;
    // Every session uses the oldest tree.
    if trees.len() > 1 && is_unused(&layer.home())? {
        for tree in trees.drain(1..) {
            merge_upper(&tree, &AbsPath::from_root("/"), &layer.home())?;
            remove(&tree)?;
        }
    }
    Ok(trees)
}

fn is_unused(tree: &AbsPath) -> io::Result<bool> {
    match File::open(tree)?.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn is_file_or_has_entries(path: &AbsPath) -> bool {
    let is_empty = || path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    matches!(status(path), Ok(Some(metadata)) if !metadata.is_dir() || !is_empty())
}
