//! The paths that need watching while a sandbox runs.
//!
//! Beneath a writable folder a path is protected by a mount on it. Linux cannot mount on a name that
//! is absent, and it drops the mount when the host replaces the file. A guard lists those paths so
//! that they can be protected again as soon as they appear.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::dotenv::Scan;
use crate::{AbsPath, DotEnv, Found, Search, View, Visibility, is_dotenv_name};

/// How many of the searched folders are watched for new `.env` files. A user has a limited number of watches.
const WATCHED_FOLDERS: usize = 64;

/// How a guarded path is protected.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protection {
    /// It cannot be read.
    Hidden,
    /// It cannot be changed.
    ReadOnly,
}

/// The guarded paths of one sandbox.
#[derive(Debug, Clone, Default)]
pub struct Guard {
    paths: BTreeMap<AbsPath, Protection>,
    /// Guarded paths that did not exist at launch.
    absent: BTreeSet<AbsPath>,
    dotenv: Option<DotEnv>,
    /// Folders in which a new `.env` file is hidden.
    dotenv_folders: BTreeSet<AbsPath>,
    /// `.env` files that are left alone: git holds them, a rule shows them, or a veil hides them.
    settled: BTreeSet<AbsPath>,
    held_by_git: Vec<AbsPath>,
}

impl Guard {
    pub(super) fn new(view: &View, dotenv: Option<&DotEnv>, scan: Scan) -> Self {
        let mut guard =
            Self { dotenv: dotenv.cloned(), held_by_git: scan.held_by_git.clone(), ..Self::default() };
        for (path, entry) in &view.entries {
            if entry.visibility.shows_host() && entry.access.grants() {
                guard.settled.insert(path.clone());
            }
            if view.around(path) != Visibility::Writable {
                continue;
            }
            let protection = match entry.visibility {
                Visibility::Hidden => Protection::Hidden,
                Visibility::ReadOnly => Protection::ReadOnly,
                Visibility::Private | Visibility::Writable => continue,
            };
            guard.paths.insert(path.clone(), protection);
            if matches!(entry.found, Found::Absent { .. }) {
                guard.absent.insert(path.clone());
            }
        }
        let folders = scan.to_hide.iter().chain(&scan.held_by_git).filter_map(AbsPath::parent);
        let folders = folders.chain(scan.folders.into_iter().take(WATCHED_FOLDERS));
        guard.dotenv_folders = folders.filter(|folder| view.at(folder).shows_host()).collect();
        guard.settled.extend(scan.held_by_git);
        // Those that a veil hides need no watching.
        guard.settled.extend(scan.to_hide.into_iter().filter(|path| !guard.paths.contains_key(path)));
        guard
    }

    /// The `.env` files that stay visible for that reason; `None` if none is hidden at all.
    pub(crate) fn held_by_git(&self) -> Option<impl Iterator<Item = &AbsPath>> {
        self.dotenv.as_ref().map(|_| self.held_by_git.iter())
    }

    /// Whether there is nothing to watch.
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.dotenv_folders.is_empty()
    }

    /// The folders to watch now: for each guarded path, the nearest one above it that exists.
    pub fn folders(&self) -> BTreeSet<AbsPath> {
        let parents: BTreeSet<AbsPath> = self.paths.keys().filter_map(AbsPath::parent).collect();
        let nearest = |parent: &AbsPath| parent.lineage().find(|folder| folder.is_dir());
        parents.iter().filter_map(nearest).chain(self.dotenv_folders.iter().cloned()).collect()
    }

    /// Whether a change to `name` in a watched folder could leave something unprotected.
    pub fn cares_for(&self, folder: &AbsPath, name: &OsStr) -> bool {
        let changed = folder.join(name);
        self.paths.keys().any(|path| path.is_within(&changed))
            || (is_dotenv_name(name)
                && self.dotenv_folders.contains(folder)
                && !self.settled.contains(&changed))
    }

    /// Each guarded path that exists.
    pub fn present(&mut self) -> Vec<(AbsPath, Protection)> {
        self.existing(false)
    }

    /// Those of them that came into being after the launch.
    pub fn appeared(&mut self) -> Vec<(AbsPath, Protection)> {
        self.existing(true)
    }

    /// Takes in the `.env` files that have appeared.
    fn existing(&mut self, only_new: bool) -> Vec<(AbsPath, Protection)> {
        for path in self.new_dotenv_files() {
            if self.dotenv.as_ref().is_some_and(|dotenv| dotenv.git_holds(&path)) {
                self.settled.insert(path);
            } else {
                self.absent.insert(path.clone());
                self.paths.insert(path, Protection::Hidden);
            }
        }
        let existing = self
            .paths
            .iter()
            .filter(|(path, _)| (!only_new || self.is_new(path)) && path.symlink_metadata().is_ok());
        existing.map(|(path, protection)| (path.clone(), *protection)).collect()
    }

    /// Whether `path` came into being after the launch.
    pub fn is_new(&self, path: &AbsPath) -> bool {
        self.absent.contains(path)
    }

    /// An empty file is left for its next write to decide: git may be checking it out.
    fn new_dotenv_files(&self) -> Vec<AbsPath> {
        let folders = Vec::from_iter(self.dotenv_folders.iter().cloned());
        let listings = Search::new(None, Instant::now()).list(&folders);
        let entries = folders.iter().zip(listings).flat_map(|(folder, listing)| match listing {
            Ok(listing) => {
                let names = listing.notable.iter().map(|(name, _)| name).filter(|name| is_dotenv_name(name));
                names.map(|name| folder.join(name)).collect()
            }
            // The plain name is tried even where the folder cannot be listed.
            Err(_) => vec![folder.join(".env")],
        });
        let unknown = entries.filter(|path| !self.paths.contains_key(path) && !self.settled.contains(path));
        unknown
            .filter(|path| path.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() > 0))
            .collect()
    }
}
