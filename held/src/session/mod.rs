//! One sandbox's use of a store: it serves the sandbox's write broker, and keeps the host's side in order.
//!
//! `requests` changes the session's versions. `settle` then passes on what needs no review, and `placeholders` gives
//! each version something on the host to be mounted on. The caller makes the mounts that
//! [`HeldSession::shown_versions`] lists.

mod known;
mod placeholders;
mod requests;
mod roots;
mod settle;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;

use airlock_base::AbsPath;
use airlock_sandbox::{EntryKind, HoldReason, Verdict, WriteRules};

use self::known::KnownState;
use self::placeholders::Inspected;
use self::roots::Roots;
use self::settle::IndexCheck;
use crate::content::{HostFile, HostState, remove_placeholder};
use crate::store::{LockedStore, Store};

/// What a [`HeldSession`] needs to know about its sandbox.
pub struct SessionSettings {
    /// The state directory.
    pub state_dir: AbsPath,
    /// The workspace, whose store is used.
    pub workspace: AbsPath,
    /// The user's home folder.
    pub home: AbsPath,
    /// The session's id.
    pub id: String,
    /// The sandbox's rules.
    pub rules: WriteRules,
    /// Whether versions are mounted in the sandbox. A tool holds secrets, so it sees only the host's files.
    pub shows_versions: bool,
    /// Git's `info/exclude`, with the lines that the sandbox's copy of that file has in addition.
    pub exclude_lines: Option<(AbsPath, Vec<u8>)>,
}

/// A version that a sandbox should see.
#[derive(Debug, Clone)]
pub struct ShownVersion {
    /// The held file's path, as it was at launch.
    pub path: AbsPath,
    /// The stored version.
    pub version: AbsPath,
    /// Whether the last operation has certainly left the file as it was.
    pub is_unchanged: bool,
}

/// The held changes of one running sandbox.
pub struct HeldSession {
    settings: SessionSettings,
    store: Store,
    roots: Roots,
    known: KnownState,
    /// Open while this sandbox relies on placeholders or removals.
    in_use: Option<File>,
    /// The store's entries after the last operation.
    versions: Vec<(AbsPath, AbsPath)>,
    /// The paths among those that the last operation has not touched.
    unchanged: BTreeSet<AbsPath>,
    inspected: BTreeMap<AbsPath, Inspected>,
    /// The `.gitignore` files that could make git list a placeholder.
    ignore_files: BTreeSet<AbsPath>,
    /// The `info/exclude` files that the session has removed.
    removed_excludes: BTreeSet<AbsPath>,
    /// The files that could not be brought up to date, and why.
    problems: BTreeSet<(AbsPath, String)>,
}

impl HeldSession {
    /// Opens the folders in which the sandbox can hold files.
    pub fn open(settings: SessionSettings) -> io::Result<Self> {
        Ok(Self {
            store: Store::new(&settings.state_dir, &settings.workspace),
            roots: Roots::open(&settings.rules.holding_roots)?,
            known: KnownState::default(),
            in_use: None,
            versions: Vec::new(),
            unchanged: BTreeSet::new(),
            inspected: BTreeMap::new(),
            ignore_files: BTreeSet::new(),
            removed_excludes: BTreeSet::new(),
            problems: BTreeSet::new(),
            settings,
        })
    }

    /// Replaces the sandbox's rules with `rules`, which cover more folders.
    pub fn extend_rules(&mut self, rules: WriteRules) -> io::Result<()> {
        self.roots.add(&rules.holding_roots)?;
        self.settings.rules = rules;
        Ok(())
    }

    /// The workspace's store.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The workspace's store, for [`Store::record_in`].
    pub fn store_mut(&mut self) -> &mut Store {
        &mut self.store
    }

    /// Whether earlier sessions have left changes that the sandbox must see from the start.
    pub fn must_resume(&self) -> io::Result<bool> {
        Ok(self.settings.shows_versions && self.store.has_entries()?)
    }

    /// Prepares the changes of earlier sessions for this one. A held removal takes the host's file away again.
    pub fn resume(&mut self) -> io::Result<()> {
        self.with_store(|session, store| {
            session.for_each_entry(store, |session, store, path| {
                let Some(mut entry) =
                    store.entry(path).filter(|entry| entry.version.is_none() && session.may_change(path))
                else {
                    return Ok(());
                };
                if HostState::at(path)?.content().is_some_and(|host| store.is_base(&entry, host)) {
                    entry.is_removed = true;
                    store.set_entry(path, entry);
                    store.save()?;
                    store.record(path, || HostFile::open(path)?.remove())?;
                }
                Ok(())
            });
            session.settle_all(store, IndexCheck::Current);
            Ok(IndexCheck::Current)
        })
    }

    /// Catches up with changes by the host, by `airlock review` and by other sessions.
    pub fn refresh(&mut self) -> io::Result<()> {
        self.settle(IndexCheck::IgnoreRules)
    }

    /// The versions that the sandbox should see now.
    pub fn shown_versions(&self) -> Vec<ShownVersion> {
        let shown =
            self.versions.iter().filter(|(path, _)| self.settings.shows_versions && self.may_change(path));
        shown
            .filter_map(|(path, version)| {
                Some(ShownVersion {
                    path: self.roots.launch_path(path)?,
                    version: version.clone(),
                    is_unchanged: self.unchanged.contains(path),
                })
            })
            .collect()
    }

    /// The host's paths whose changes call for a [`refresh`](Self::refresh).
    pub fn watched_paths(&self) -> BTreeSet<AbsPath> {
        let versions = self.versions.iter().map(|(path, _)| path);
        versions.chain(&self.ignore_files).chain([self.store.manifest_path()]).cloned().collect()
    }

    /// Takes the files that could not be brought up to date, each with the cause.
    pub fn take_problems(&mut self) -> BTreeSet<(AbsPath, String)> {
        std::mem::take(&mut self.problems)
    }

    /// Call this once the sandbox has ended. Returns the workspace's current path, and its store.
    pub fn finish(&mut self) -> io::Result<(AbsPath, Store)> {
        if self.in_use.is_none() && !self.store.has_entries()? {
            return Ok((self.settings.workspace.clone(), self.store.clone()));
        }
        let mut store = self.store.lock()?;
        self.roots.follow_renames(&mut store);
        self.for_each_entry(&mut store, |session, store, path| {
            if store.entry(path).is_some_and(|entry| {
                entry.hold.reason == HoldReason::GitLock && entry.sessions.contains(&session.settings.id)
            }) {
                remove_placeholder(path)?;
                store.remove_entry(path);
            }
            Ok(())
        });
        self.settle_all(&mut store, IndexCheck::Current);
        self.for_each_entry(&mut store, Self::pass_on_exclude_lines);
        store.save()?;
        self.in_use = None;
        let workspace = self.roots.host_path(&self.settings.workspace);
        if store.clean_up_if_unused()? && workspace != self.settings.workspace {
            self.store = Store::new(&self.settings.state_dir, &workspace);
            store.move_to(&self.store)?;
        }
        Ok((workspace, self.store.clone()))
    }

    fn settle(&mut self, index: IndexCheck) -> io::Result<()> {
        if self.versions.is_empty() && !self.store.has_entries()? {
            return Ok(());
        }
        self.with_store(|session, store| {
            session.settle_all(store, index.clone());
            Ok(index)
        })
    }

    /// Runs `operation` on the locked store, and then provides the placeholders. The operation returns which index
    /// tells the tracked files.
    fn with_store(
        &mut self,
        operation: impl FnOnce(&mut Self, &mut LockedStore) -> io::Result<IndexCheck>,
    ) -> io::Result<()> {
        let mut store = self.store.lock()?;
        if self.in_use.is_none() {
            self.in_use = Some(self.store.mark_in_use()?);
        }
        self.roots.follow_renames(&mut store);
        let index = operation(self, &mut store)?;
        store.save()?;
        self.unchanged = self.provide_placeholders(&mut store, &index);
        store.save()?;
        self.roots.track_folders(&store);
        if self.roots.has_missed_rename() {
            // Files were looked up under their old paths. The next operation handles every entry again.
            self.problems.clear();
        }
        let shown =
            store.manifest.entries.iter().filter(|(_, entry)| entry.hold.reason != HoldReason::GitLock);
        self.versions = shown
            .filter_map(|(path, entry)| Some((path.clone(), self.store.file_path(entry.version?))))
            .collect();
        Ok(())
    }

    /// Runs `step` for each entry. One file's failure is recorded, and does not keep the others from being handled.
    fn for_each_entry(
        &mut self,
        store: &mut LockedStore,
        mut step: impl FnMut(&mut Self, &mut LockedStore, &AbsPath) -> io::Result<()>,
    ) {
        for path in store.paths() {
            if let Err(error) = step(self, store, &path) {
                self.problems.insert((path, error.to_string()));
            }
        }
    }

    /// Whether this sandbox's rules let it change the host's `path`. Another session's rules may be different.
    fn may_change(&self, path: &AbsPath) -> bool {
        self.roots.launch_path(path).is_some_and(|path| {
            !matches!(self.settings.rules.judge(&path, EntryKind::File, &|_| false), Verdict::Refused(_))
        })
    }
}
