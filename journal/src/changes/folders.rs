//! Looks at the host's folders for what a log does not say about them.

use std::collections::BTreeSet;
use std::io;

use super::history::History;
use crate::file::Tree;
use crate::git::{GitDirs, MARKER_NAMES};
use crate::{CACHE_TAG, DEPENDENCY_FOLDER};

impl History {
    /// Finds the bare repositories in which some path has changed. A folder counts if it was one at the start, or if it
    /// is new and is one now.
    pub fn find_bare_repositories(&self, tree: &Tree, git_dirs: &mut GitDirs) -> io::Result<()> {
        let mut candidates = BTreeSet::new();
        for path in self.paths.keys().filter(|path| !git_dirs.is_named(path)) {
            let markers = path
                .self_and_ancestors()
                .filter(|entry| MARKER_NAMES.iter().any(|name| entry.is_named(name)));
            candidates.extend(markers.filter_map(|marker| marker.parent()));
        }
        for folder in candidates {
            let is_new = self.paths.get(&folder).is_some_and(|history| history.old.is_none());
            let has_marker = |name: &str| match self.paths.get(&folder.join(name)) {
                Some(history) if !is_new => Ok(history.old.is_some()),
                _ => tree.status(&folder.join(name)).map(|status| status.is_some()),
            };
            if MARKER_NAMES
                .into_iter()
                .try_fold(true, |has_all, name| has_marker(name).map(|has| has_all && has))?
            {
                git_dirs.bare.insert(folder);
            }
        }
        Ok(())
    }

    /// A session can tag a folder that it has just made, so that its changes there are not recorded. If that folder has
    /// taken the place of a recorded one, or has lost its tag again, everything in it counts as the session's work.
    pub fn adopt_disguised_folders(&mut self, tree: &Tree, max_paths: usize) -> io::Result<()> {
        for (folder, unrecorded) in self.unsaved_folders.clone() {
            let Some(history) = self.paths.get(&folder).filter(|history| history.old != history.new) else {
                continue;
            };
            let is_recorded = |key| !self.files[&key].is_opaque;
            let was_moved_here = history.new.is_some_and(|key| self.files[&key].old.is_some());
            let is_untagged = !was_moved_here && tree.status(&folder.join(CACHE_TAG))?.is_none();
            if folder.is_named(DEPENDENCY_FOLDER) || !(history.old.is_some_and(is_recorded) || is_untagged) {
                continue;
            }
            self.unsaved_folders.remove(&folder);
            let mut contents = Vec::new();
            tree.walk(&folder, &mut |path, _| {
                contents.push(path.clone());
                Ok(contents.len() <= max_paths)
            })?;
            contents.extend(self.paths.keys().filter(|path| path.is_within(&folder)).cloned());
            for path in contents {
                self.paths.entry(path).or_default().pending = Some(unrecorded);
            }
        }
        Ok(())
    }
}
