//! Follows the folders of held files when the host or a session renames them.

use std::collections::BTreeMap;
use std::io;

use airlock_base::AbsPath;
use airlock_sandbox::OpenFolder;

use crate::store::{Entry, LockedStore};

pub struct Roots {
    roots: Vec<Root>,
    /// The base folders of the store's entries, by their last known paths.
    base_folders: BTreeMap<AbsPath, OpenFolder>,
}

/// A folder in which the sandbox can hold files.
struct Root {
    launch_path: AbsPath,
    host_path: AbsPath,
    folder: OpenFolder,
}

impl Roots {
    pub fn open(paths: &[AbsPath]) -> io::Result<Self> {
        let open = |path: &AbsPath| {
            Ok(Root { launch_path: path.clone(), host_path: path.clone(), folder: OpenFolder::open(path)? })
        };
        Ok(Self { roots: paths.iter().map(open).collect::<io::Result<_>>()?, base_folders: BTreeMap::new() })
    }

    /// Opens those of `paths` that are not roots yet.
    pub fn add(&mut self, paths: &[AbsPath]) -> io::Result<()> {
        let is_new = |path: &&AbsPath| self.roots.iter().all(|root| root.launch_path != **path);
        let added = Self::open(&Vec::from_iter(paths.iter().filter(is_new).cloned()))?;
        self.roots.extend(added.roots);
        Ok(())
    }

    /// Where the file that had `path` at launch is on the host.
    pub fn host_path(&self, path: &AbsPath) -> AbsPath {
        match self.roots.iter().rfind(|root| path.is_within(&root.launch_path)) {
            Some(root) => root.host_path.join(path.relative_to(&root.launch_path)),
            None => path.clone(),
        }
    }

    /// The path that the host's `path` would have had at launch. `None` if it is in none of the roots.
    pub fn launch_path(&self, path: &AbsPath) -> Option<AbsPath> {
        let root = self.roots.iter().rfind(|root| path.is_within(&root.host_path))?;
        Some(root.launch_path.join(path.relative_to(&root.host_path)))
    }

    /// Fails if the root of the launch path `path` is no longer anywhere on the host.
    pub fn check_exists(&self, path: &AbsPath) -> io::Result<()> {
        let root = self.roots.iter().rfind(|root| path.is_within(&root.launch_path));
        if root.is_some_and(|root| root.folder.is_at(&root.host_path)) {
            Ok(())
        } else {
            Err(rustix::io::Errno::NOENT.into())
        }
    }

    pub fn update_root_paths(&mut self) {
        for root in &mut self.roots {
            if let Some(path) = new_path(&root.folder, &root.host_path) {
                root.host_path = path;
            }
        }
    }

    /// Updates the paths of the roots, and of the entries whose base folders have moved. Forgets the removals that
    /// went with their base folder, even if there is a new folder of that name.
    pub fn follow_renames(&mut self, store: &mut LockedStore) {
        self.update_root_paths();
        for (folder_path, folder) in &self.base_folders {
            if !folder.is_at(folder_path) && new_path(folder, folder_path).is_none() {
                let is_gone = |path: &AbsPath, entry: &Entry| {
                    entry.can_go_with_its_folder() && entry.base_folder(path) == *folder_path
                };
                store.manifest.entries.retain(|path, entry| !is_gone(path, entry));
            }
        }
        let moved: BTreeMap<&AbsPath, AbsPath> = self
            .base_folders
            .iter()
            .filter_map(|(path, folder)| Some((path, new_path(folder, path)?)))
            .collect();
        if moved.is_empty() {
            return;
        }
        let entries = std::mem::take(&mut store.manifest.entries).into_iter().map(|(path, entry)| {
            let base_folder = entry.base_folder(&path);
            let new_path =
                moved.get(&base_folder).map(|new_folder| new_folder.join(path.relative_to(&base_folder)));
            (new_path.unwrap_or(path), entry)
        });
        store.manifest.entries = entries.collect();
        self.track_folders(store);
    }

    /// Whether a base folder has moved since [`Self::follow_renames`] was last called.
    pub fn has_missed_rename(&self) -> bool {
        self.base_folders.iter().any(|(path, folder)| new_path(folder, path).is_some())
    }

    /// Keeps the base folder of each entry open.
    pub fn track_folders(&mut self, store: &LockedStore) {
        let mut known = std::mem::take(&mut self.base_folders);
        for (path, entry) in &store.manifest.entries {
            let base_folder = entry.base_folder(path);
            if !self.base_folders.contains_key(&base_folder)
                && let Some(folder) = known
                    .remove(&base_folder)
                    .filter(|folder| folder.is_at(&base_folder) || new_path(folder, &base_folder).is_some())
                    .or_else(|| OpenFolder::open(&base_folder).ok())
            {
                self.base_folders.insert(base_folder, folder);
            }
        }
    }
}

/// The path of `folder`, if it has moved away from `old_path` and still exists.
fn new_path(folder: &OpenFolder, old_path: &AbsPath) -> Option<AbsPath> {
    folder.current_path().filter(|path| path != old_path && folder.is_at(path))
}
