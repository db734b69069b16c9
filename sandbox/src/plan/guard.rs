//! The paths that need watching while a sandbox runs.
//!
//! Beneath a writable folder a path is protected by a mount on it. Linux cannot mount on a name that
//! is absent, and it drops the mount when the host replaces the file. A guard lists those paths so
//! that they can be protected again as soon as they appear.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};

use airlock_base::AbsPath;
use airlock_base::resolve::PathKind;
use serde::{Deserialize, Serialize};

use super::Mount;
use crate::dotenv::Scan;
use crate::{DotEnv, View, Visibility};

/// How a guarded path is protected.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protection {
    /// It cannot be read.
    Hidden,
    /// It cannot be changed.
    ReadOnly,
}

/// The guarded paths of one sandbox. A [`GuardScanner`](crate::GuardScanner) follows them while it runs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Guard {
    /// The folders that all guarded paths and searched folders are in, the workspace first. They are all that a sandbox's
    /// first process is told: it opens them for later repairs.
    pub(crate) roots: Vec<AbsPath>,
    #[serde(skip)]
    pub(crate) paths: BTreeMap<AbsPath, Protection>,
    /// Guarded paths that did not exist at launch.
    #[serde(skip)]
    pub(crate) absent: BTreeSet<AbsPath>,
    /// The guarded paths and the known `.env` files. The folders above them are watched whatever their number.
    #[serde(skip)]
    pub(crate) required: BTreeSet<AbsPath>,
    #[serde(skip)]
    pub(crate) dotenv: Option<DotEnv>,
    /// Whether the sandbox sees the host's files, for each root and each searched folder that a rule names.
    #[serde(skip)]
    shown: BTreeMap<AbsPath, bool>,
    /// `.env` files that are left alone: git holds them, a rule shows them, or a veil hides them.
    #[serde(skip)]
    pub(crate) settled: BTreeSet<AbsPath>,
    #[serde(skip)]
    held_by_git: Vec<AbsPath>,
}

impl Guard {
    pub(super) fn new(
        view: &View,
        mounts: &BTreeMap<AbsPath, Mount>,
        dotenv: Option<&DotEnv>,
        scan: Scan,
    ) -> Self {
        let mut guard =
            Self { dotenv: dotenv.cloned(), held_by_git: scan.held_by_git.clone(), ..Self::default() };
        for dotenv in dotenv.iter() {
            let tops = [&dotenv.workspace].into_iter().chain(&dotenv.trees).chain(&dotenv.above);
            tops.filter(|top| view.at(top).shows_host() && top.is_dir()).for_each(|top| guard.add_root(top));
        }
        let is_mounted_folder = |folder: &AbsPath| {
            mounts.contains_key(folder)
                && view.entries.get(folder).is_some_and(|entry| entry.found == PathKind::Dir)
        };
        for (path, entry) in &view.entries {
            let (is_shown, around) = (entry.visibility.shows_host(), view.around(path));
            if is_shown && entry.access.grants() {
                guard.settled.insert(path.clone());
            }
            if dotenv.is_some_and(|dotenv| dotenv.searches(path)) {
                guard.shown.insert(path.clone(), is_shown);
                if is_shown && is_mounted_folder(path) && !around.shows_host() {
                    guard.add_root(path);
                }
            }
            let protection = match (around, entry.visibility) {
                (Visibility::Writable, Visibility::Hidden) => Protection::Hidden,
                (Visibility::Writable, Visibility::ReadOnly) => Protection::ReadOnly,
                _ => continue,
            };
            path.self_and_ancestors()
                .skip(1)
                .find(is_mounted_folder)
                .inspect(|mounted| guard.add_root(mounted));
            guard.paths.insert(path.clone(), protection);
            if matches!(entry.found, PathKind::Absent { .. }) {
                guard.absent.insert(path.clone());
            }
        }
        let dotenv_files = scan.to_hide.iter().chain(&scan.held_by_git);
        let visible =
            dotenv_files.filter(|path| path.parent().is_some_and(|folder| view.at(&folder).shows_host()));
        guard.required = guard.paths.keys().chain(visible).cloned().collect();
        guard.settled.extend(scan.held_by_git);
        // Those that a veil hides need no watching.
        guard.settled.extend(scan.to_hide.into_iter().filter(|path| !guard.paths.contains_key(path)));
        guard
    }

    fn add_root(&mut self, folder: &AbsPath) {
        if !self.roots.contains(folder) {
            self.roots.push(folder.clone());
            self.shown.insert(folder.clone(), true);
        }
    }

    /// Whether the sandbox sees the host's files in `folder`, which is one of those searched for `.env` files.
    pub(crate) fn shows(&self, folder: &AbsPath) -> bool {
        folder.ancestor_keys().find_map(|above| self.shown.get(above)).is_some_and(|is_shown| *is_shown)
    }

    /// The `.env` files that stay visible for that reason; `None` if none is hidden at all.
    pub(crate) fn held_by_git(&self) -> Option<impl Iterator<Item = &AbsPath>> {
        self.dotenv.as_ref().map(|_| self.held_by_git.iter())
    }

    /// Whether there is nothing to watch.
    pub fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    /// The last names of the guarded paths. A change to a file of any other name matters only if it is a `.env` file.
    pub fn file_names(&self) -> BTreeSet<OsString> {
        self.paths.keys().filter_map(|path| path.file_name().map(OsStr::to_owned)).collect()
    }

    /// Moves all out of the guard but its roots.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self { roots: self.roots.clone(), ..Self::default() })
    }
}
