//! Gives each version of a new file a placeholder to be mounted on, and keeps the host's git from committing that.
//!
//! An untracked placeholder is listed in the host's `info/exclude`. The session must still be able to add the real
//! file, so it gets a version of `info/exclude` without those lines. Git ignores that list for a tracked path, so a
//! tracked placeholder is a socket, which git refuses to add. A `!` line in a `.gitignore` file overrides the list too,
//! and the placeholder is then unreadable.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use airlock_base::AbsPath;
use airlock_base::git::{WorkTree, exclude};
use airlock_sandbox::{Hold, HoldReason};
use bstr::ByteSlice;

use super::HeldSession;
use super::settle::IndexCheck;
use crate::content::{Content, ContentKind, HostFile, HostState, Placeholder};
use crate::store::{Entry, LockedStore};

/// The paths that need a placeholder, each with the one that it has.
type Needed = BTreeMap<AbsPath, Option<Placeholder>>;
/// The working tree around a path that needs a placeholder, and the placeholder that the path has.
type Need = (Option<WorkTree>, Option<Placeholder>);

/// What the host had for an entry when that was last looked at.
pub struct Inspected {
    entry: Entry,
    need: Option<Need>,
}

impl HeldSession {
    /// Returns the entries that were not looked at, because nothing about them has changed.
    pub(super) fn provide_placeholders(
        &mut self,
        store: &mut LockedStore,
        index: &IndexCheck,
    ) -> BTreeSet<AbsPath> {
        // A checkout sends one request for each held file, so a request must not look at all the others.
        let mut earlier = std::mem::take(&mut self.inspected);
        if !matches!(index, IndexCheck::Skip) {
            earlier.clear();
        }
        let mut unchanged = BTreeSet::new();
        let mut by_work_tree: BTreeMap<Option<WorkTree>, Needed> = BTreeMap::new();
        self.for_each_entry(store, |session, store, path| {
            let entry = store.manifest.entries.get(path);
            let Some(entry) = entry.filter(|entry| entry.version.is_some() && !entry.is_internal()) else {
                return Ok(());
            };
            let is_current =
                |known: &Inspected| known.entry == *entry && !matches!(known.need, Some((_, None)));
            let inspected = match earlier.remove(path).filter(is_current) {
                Some(known) => {
                    unchanged.insert(path.clone());
                    known
                }
                None => Inspected { entry: entry.clone(), need: session.need(path, entry)? },
            };
            if let Some((work_tree, current)) = &inspected.need {
                by_work_tree.entry(work_tree.clone()).or_default().insert(path.clone(), *current);
            }
            session.inspected.insert(path.clone(), inspected);
            Ok(())
        });

        let is_exclude = |(_, entry): &(&AbsPath, &Entry)| entry.hold.reason == HoldReason::GitExclude;
        let known_excludes = store.manifest.entries.iter().filter(is_exclude);
        let mut excluded: BTreeMap<AbsPath, BTreeSet<_>> =
            known_excludes.map(|(path, _)| (path.clone(), BTreeSet::new())).collect();
        if !matches!(index, IndexCheck::Skip) {
            self.ignore_files.clear();
        }
        for (work_tree, needed) in &by_work_tree {
            if let Some(WorkTree { top, common_dir, .. }) = work_tree {
                let folders = needed
                    .keys()
                    .filter(|path| !unchanged.contains(*path))
                    .flat_map(|path| path.self_and_ancestors().skip(1));
                let folders: BTreeSet<AbsPath> = folders.filter(|folder| folder.is_within(top)).collect();
                self.ignore_files.extend(folders.iter().map(|folder| folder.join(".gitignore")));
                let exclude_file = common_dir.join("info/exclude");
                if needed.values().any(Option::is_none) || exclude_file.symlink_metadata().is_ok() {
                    self.removed_excludes.remove(&exclude_file);
                }
                // The session's `rm -r` of the repository would fail if the file came back meanwhile.
                if !self.removed_excludes.contains(&exclude_file) {
                    let paths = needed.keys().map(|path| path.relative_to(top));
                    excluded.entry(exclude_file).or_default().extend(paths);
                }
            }
        }
        for (exclude_file, paths) in excluded {
            if self.may_change(&exclude_file)
                && let Err(error) = self.update_exclude(store, &exclude_file, &exclude::block(paths))
            {
                self.problems.insert((exclude_file, error.to_string()));
            }
        }
        for (work_tree, needed) in &by_work_tree {
            self.create_placeholders(work_tree.as_ref(), needed, index);
        }
        unchanged
    }

    /// `None` if the file at `path` needs no placeholder.
    fn need(&self, path: &AbsPath, entry: &Entry) -> io::Result<Option<Need>> {
        let is_shown =
            || self.settings.shows_versions && self.may_change(path) && entry.base_folder(path).is_dir();
        let current = match HostState::at(path)? {
            HostState::Placeholder(placeholder) => Some(placeholder),
            HostState::Absent if is_shown() => None,
            _ => return Ok(None),
        };
        let work_tree = if entry.hold.reason.is_part_of_repository() { None } else { WorkTree::around(path) };
        Ok(Some((work_tree, current)))
    }

    fn create_placeholders(&mut self, work_tree: Option<&WorkTree>, needed: &Needed, index: &IndexCheck) {
        let has_index_changed = work_tree.is_some_and(|work_tree| index.applies_to(work_tree));
        let is_outdated = |current: &Option<Placeholder>| {
            let depends_on_rules =
                *current == Some(Placeholder::EmptyFile) && matches!(index, IndexCheck::IgnoreRules);
            current.is_none() || has_index_changed || depends_on_rules
        };
        let paths: Vec<AbsPath> =
            needed.iter().filter(|(_, current)| is_outdated(current)).map(|(path, _)| path.clone()).collect();
        let work_tree = work_tree.filter(|_| !paths.is_empty());
        // If git cannot read the repository, the host's git cannot commit either.
        let tracked =
            work_tree.and_then(|tree| tree.tracked(&paths, index.new_index()).ok()).unwrap_or_default();
        let ignored = work_tree.and_then(|tree| tree.ignored(&paths).ok());
        for path in paths {
            let is_listed = ignored.as_ref().is_some_and(|ignored| !ignored.contains(&path));
            // Root can read every file.
            let wanted = match (tracked.contains(&path), is_listed) {
                (false, false) => Placeholder::EmptyFile,
                (false, true) if !rustix::process::geteuid().is_root() => Placeholder::UnreadableFile,
                _ => Placeholder::Socket,
            };
            let result = HostFile::open_creating_folders(&path).and_then(|host| match host.state()? {
                HostState::Absent => host.create_placeholder(wanted),
                HostState::Placeholder(Placeholder::EmptyFile) if wanted == Placeholder::UnreadableFile => {
                    host.make_placeholder_unreadable()
                }
                HostState::Placeholder(current) if current != wanted => host.replace_placeholder(wanted),
                _ => Ok(()),
            });
            if let Err(error) = result {
                self.problems.insert((path, error.to_string()));
            }
        }
    }

    /// If `path` is an `info/exclude` that this session has edited, gives the host the session's lines.
    pub(super) fn pass_on_exclude_lines(
        &mut self,
        store: &mut LockedStore,
        path: &AbsPath,
    ) -> io::Result<()> {
        let is_edited = |entry: Entry| {
            entry.hold.reason == HoldReason::GitExclude && entry.sessions.contains(&self.settings.id)
        };
        if store.entry(path).is_some_and(is_edited)
            && let HostState::Present(host) = HostState::at(path)?
        {
            self.update_exclude(store, path, &exclude::split(&host.bytes).1)?;
        }
        Ok(())
    }

    /// Gives the host's `info/exclude` the lines `block`, and gives both sides the lines that either has added.
    fn update_exclude(&mut self, store: &mut LockedStore, path: &AbsPath, block: &[u8]) -> io::Result<()> {
        let state = HostState::at(path)?;
        let is_absent = state == HostState::Absent;
        let host = match state {
            HostState::Present(content @ Content { kind: ContentKind::File(_), .. }) => content,
            HostState::Absent if !block.is_empty() => {
                Content { kind: ContentKind::File(0o644), bytes: Vec::new() }
            }
            _ => {
                store.remove_entry(path);
                return Ok(());
            }
        };
        let (host_lines, _) = exclude::split(&host.bytes);
        let mut entry = store
            .entry(path)
            .unwrap_or_else(|| Entry::new(Hold { reason: HoldReason::GitExclude, depth: 2 }, None));
        let (base_lines, _) =
            exclude::split(&store.read(entry.base)?.map_or_else(|| host_lines.clone(), |base| base.bytes));
        let (session_lines, session_block) = match store.read(entry.version)? {
            Some(version) => exclude::split(&version.bytes),
            None => {
                let own = self
                    .settings
                    .exclude_lines
                    .as_ref()
                    .filter(|(file, _)| self.roots.host_path(file) == *path);
                (host_lines.clone(), own.map(|(_, block)| block.clone()).unwrap_or_default())
            }
        };
        let lines = merge_lines(&base_lines, &session_lines, &host_lines);
        if entry.base.is_none() || lines != base_lines {
            entry.base = Some(store.add(&host.with_bytes(lines.clone()))?);
        }
        if entry.version.is_none() || lines != session_lines {
            entry.version = Some(store.add(&host.with_bytes([&lines[..], &session_block].concat()))?);
        }
        let has_own_lines = lines != host_lines && entry.sessions.contains(&self.settings.id);
        store.set_entry(path, entry);
        store.save()?;
        let text = [&lines, block].concat();
        if text == host.bytes {
            return Ok(());
        }
        let write = || HostFile::open(path)?.overwrite(&host.with_bytes(text));
        // Airlock's own lines are not a change of the session's, but a new file must be known if the session moves it.
        if is_absent || has_own_lines { store.record_write(path, write) } else { write() }
    }
}

/// If both sides have changed the text, the host's text gets the lines that the session has added.
fn merge_lines(base: &[u8], session: &[u8], host: &[u8]) -> Vec<u8> {
    if host == base {
        return session.to_vec();
    }
    let mut merged = host.to_vec();
    let known: BTreeSet<&[u8]> = base.lines().chain(host.lines()).collect();
    for line in session.lines().filter(|line| !known.contains(line)) {
        merged.extend(merged.last().is_some_and(|last| *last != b'\n').then_some(b'\n'));
        merged.extend([line, b"\n"].concat());
    }
    merged
}
