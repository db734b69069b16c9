//! Chooses the paths that need watching while a sandbox runs.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};

use airlock_base::AbsPath;
use airlock_base::resolve::PathKind;
use serde::{Deserialize, Serialize};

use super::record::GuardRecord;
use crate::plan::mounts::Mount;
use crate::plan::rule::{Access, PathRule};
use crate::plan::view::{View, Visibility};
use crate::secrets::{SecretFiles, WorkspaceSearch, WorkspaceSecrets};

/// The guarded paths of one sandbox. A [`GuardScanner`](crate::GuardScanner) watches them while the sandbox runs.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Guard {
    /// The folders that contain all guarded paths and all searched folders, starting with the workspace. This is the
    /// only field that the sandbox's first process receives. That process opens the roots for later repairs.
    pub(crate) roots: Vec<AbsPath>,
    #[serde(skip)]
    pub(super) paths: BTreeSet<AbsPath>,
    /// The `deny:` rules that have wildcards. A path that matches one is guarded once it appears.
    #[serde(skip)]
    wildcard_rules: Vec<PathRule>,
    /// The guarded paths that did not exist at launch.
    #[serde(skip)]
    pub(super) absent_at_launch: BTreeSet<AbsPath>,
    /// The guarded paths and the known `.env` files. Their ancestors are watched regardless of the limit on watches.
    #[serde(skip)]
    pub(super) must_watch: BTreeSet<AbsPath>,
    #[serde(skip)]
    pub(super) search: Option<WorkspaceSearch>,
    /// The guarded paths that are hidden because of their kind, and that the sandbox sees a copy of.
    #[serde(skip)]
    pub(super) by_kind: BTreeSet<AbsPath>,
    /// What the write broker and the guard share.
    #[serde(skip)]
    pub record: GuardRecord,
    /// Whether the sandbox sees the host's files, for each root and for each searched folder that a rule names.
    #[serde(skip)]
    is_folder_visible: BTreeMap<AbsPath, bool>,
    /// The paths that are never guarded as new secrets, because git stores them, a rule grants them, or an
    /// overlay hides them.
    #[serde(skip)]
    pub(super) exempt: BTreeSet<AbsPath>,
    #[serde(skip)]
    stored_in_git: Vec<AbsPath>,
}

impl Guard {
    pub(in crate::plan) fn new(
        view: &View,
        mounts: &BTreeMap<AbsPath, Mount>,
        search: Option<&WorkspaceSearch>,
        in_workspace: WorkspaceSecrets,
        secrets: &SecretFiles,
    ) -> Self {
        let mut guard = Self { search: search.cloned(), ..Self::default() };
        if let Some(search) = search {
            for folder in search.search_roots() {
                if view.at(folder).shows_host() && folder.is_dir() {
                    guard.add_root(folder);
                }
            }
        }
        guard.add_wildcard_rules(view);
        guard.add_view_entries(view, mounts);
        guard.by_kind = guard.paths.iter().filter(|path| secrets.contains_key(*path)).cloned().collect();
        let in_writable = secrets.iter().filter(|(path, _)| view.enclosing(path) == Visibility::Writable);
        in_writable.for_each(|(_, secret)| guard.record.add_copy(&secret.copy_or_notice()));
        guard.add_git_configs(view, mounts, &in_workspace.git_configs);
        guard.add_dotenv_files(view, in_workspace);
        guard
    }

    /// Guards only the granted `path`. The guard from the launch keeps searching the workspace.
    pub(in crate::plan) fn restrict_to(&mut self, path: &AbsPath, view: &View) {
        for set in [&mut self.paths, &mut self.absent_at_launch, &mut self.must_watch, &mut self.by_kind] {
            set.retain(|guarded| guarded.is_beneath(path));
        }
        self.search = None;
        self.wildcard_rules.retain(|rule| rule.wildcards_reach(path));
        self.is_folder_visible.retain(|folder, _| folder.is_within(path));
        self.roots.clear();
        if view.is_folder(path) && !(self.paths.is_empty() && self.wildcard_rules.is_empty()) {
            self.add_root(path);
        }
    }

    fn add_wildcard_rules(&mut self, view: &View) {
        for rule in
            view.resolved_rules.iter().filter(|rule| rule.access == Access::Deny && rule.pattern.is_some())
        {
            if let Some(folder) = rule.path.self_and_ancestors().find(|folder| folder.is_dir())
                && view.at(&folder).shows_host()
            {
                self.add_root(&folder);
            }
            self.wildcard_rules.push(rule.clone());
        }
    }

    fn add_view_entries(&mut self, view: &View, mounts: &BTreeMap<AbsPath, Mount>) {
        let is_mounted_folder = |path: &AbsPath| mounts.contains_key(path) && view.is_folder(path);
        for (path, entry) in &view.entries {
            let is_visible = entry.visibility.shows_host();
            let enclosing = view.enclosing(path);
            if is_visible && entry.access.grants() {
                self.exempt.insert(path.clone());
            }
            if self.search.as_ref().is_some_and(|search| search.searches(path)) || self.wildcards_reach(path)
            {
                self.is_folder_visible.insert(path.clone(), is_visible);
                if is_visible && is_mounted_folder(path) && !enclosing.shows_host() {
                    self.add_root(path);
                }
            }
            if entry.visibility != Visibility::Hidden {
                continue;
            }
            if enclosing != Visibility::Writable {
                // An overlay hides the path, and needs no repair.
                self.exempt.extend(self.matches_wildcards(path).then(|| path.clone()));
                continue;
            }
            if let Some(mount_point) = path.self_and_ancestors().skip(1).find(is_mounted_folder) {
                self.add_root(&mount_point);
            }
            self.paths.insert(path.clone());
            self.must_watch.insert(path.clone());
            if matches!(entry.kind, PathKind::Absent { .. }) {
                self.absent_at_launch.insert(path.clone());
            }
        }
    }

    /// The host can add a secret to a repository's configuration at any time.
    fn add_git_configs(&mut self, view: &View, mounts: &BTreeMap<AbsPath, Mount>, configs: &[AbsPath]) {
        for path in configs {
            let mut above = path.self_and_ancestors().skip(1);
            if let Some(mount_point) = above.find(|above| mounts.contains_key(above) && view.is_folder(above))
            {
                self.add_root(&mount_point);
            }
            for set in [&mut self.paths, &mut self.by_kind, &mut self.must_watch] {
                set.insert(path.clone());
            }
        }
    }

    fn add_dotenv_files(&mut self, view: &View, files: WorkspaceSecrets) {
        for path in files.to_hide.keys().chain(&files.stored_in_git) {
            if path.parent().is_some_and(|folder| view.at(&folder).shows_host()) {
                self.must_watch.insert(path.clone());
            }
        }
        self.exempt.extend(files.stored_in_git.iter().cloned());
        // A file to hide that is not a guarded path is hidden by an overlay, which needs no repair.
        self.exempt.extend(files.to_hide.into_keys().filter(|path| !self.paths.contains(path)));
        self.stored_in_git = files.stored_in_git;
    }

    fn add_root(&mut self, folder: &AbsPath) {
        if !self.roots.contains(folder) {
            self.roots.push(folder.clone());
            self.is_folder_visible.insert(folder.clone(), true);
        }
    }

    /// Whether new secrets in `folder` must be hidden: the folder is searched, and is visible in the sandbox.
    pub(super) fn hides_secrets_in(&self, folder: &AbsPath) -> bool {
        self.search.as_ref().is_some_and(|search| search.searches(folder)) && self.is_visible(folder)
    }

    /// Whether a new path beneath `folder` could match a `deny:` rule's wildcards, and be visible in the sandbox.
    pub(super) fn hides_matches_in(&self, folder: &AbsPath) -> bool {
        self.wildcards_reach(folder) && self.is_visible(folder)
    }

    /// Whether `path` matches a `deny:` rule's wildcards.
    pub(super) fn matches_wildcards(&self, path: &AbsPath) -> bool {
        self.wildcard_rules.iter().any(|rule| rule.matches(path))
    }

    fn wildcards_reach(&self, folder: &AbsPath) -> bool {
        self.wildcard_rules.iter().any(|rule| rule.wildcards_reach(folder))
    }

    fn is_visible(&self, folder: &AbsPath) -> bool {
        folder.ancestor_keys().find_map(|ancestor| self.is_folder_visible.get(ancestor)) == Some(&true)
    }

    /// The `.env` files that stay visible because git stores them. `None` if the policy does not hide `.env` files.
    pub(crate) fn dotenv_files_stored_in_git(&self) -> Option<&[AbsPath]> {
        self.search.as_ref().map(|_| self.stored_in_git.as_slice())
    }

    /// Whether there is nothing to watch.
    pub fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    /// The file names of the guarded paths. A change to a file with any other name matters only for a new secret.
    /// `None` if a rule has wildcards, so that any name can matter.
    pub fn file_names(&self) -> Option<BTreeSet<OsString>> {
        let names = self.paths.iter().filter_map(|path| path.file_name().map(OsStr::to_owned));
        self.wildcard_rules.is_empty().then(|| names.collect())
    }

    /// Returns the whole guard, and leaves only a copy of its roots in `self`.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self { roots: self.roots.clone(), ..Self::default() })
    }
}
