//! Compares a history with the host's files, to find the paths that still differ from their old state.

use std::collections::BTreeSet;
use std::io;

use airlock_base::{AbsPath, Context};

use super::history::{FileKey, History, PathHistory, Range, States};
use crate::JournalError;
use crate::git::{GitDirs, GitFile, GitPart, MARKER_NAMES, refs};
use crate::log::{Digest, Snapshot};
use crate::store::{Contents, Journal};

/// One path that the session has changed, and that is not in its old state now.
pub struct Change {
    pub path: AbsPath,
    /// The file that was there at the start of the range, in its state at that time.
    pub old: Option<(FileKey, Snapshot)>,
    /// What the session has left there.
    pub new: Option<Snapshot>,
    /// Which file that is, if the history knows it.
    pub new_file: Option<FileKey>,
    /// What the host has there now.
    pub current: Option<Snapshot>,
    /// The changes of others between two changes of the session.
    pub interruptions: Vec<States>,
    /// Whether somebody else has changed the path at any time after the session first did.
    pub is_conflict: bool,
    /// Whether the old and the current file have the same contents.
    pub has_same_bytes: bool,
    pub git: Option<GitFile>,
}

impl Change {
    pub(crate) fn old_state(&self) -> Option<&Snapshot> {
        self.old.as_ref().map(|(_, snapshot)| snapshot)
    }

    /// Whether this is a new object of git, which an undo keeps.
    pub(crate) fn is_new_object(&self) -> bool {
        self.old.is_none() && self.git.as_ref().is_some_and(|git| git.part == GitPart::Objects)
    }

    /// Whether this is git's list of the commits whose parents it lacks.
    pub(crate) fn is_shallow_list(&self) -> bool {
        self.git.is_some() && self.path.is_named("shallow")
    }

    /// Whether git has only refreshed its index.
    pub(crate) fn is_index_refresh(&self) -> bool {
        self.has_same_bytes && self.git.is_some() && Digest::ignores_size(&self.path)
    }
}

/// A session's net changes in some range.
pub struct Changes<'a> {
    pub(crate) contents: Contents<'a>,
    pub(crate) range: Range,
    /// Its `paths` are empty, because `list` has taken their place.
    pub(crate) history: History,
    pub(crate) git_dirs: GitDirs,
    /// The recorded paths that existed at the start, and whose names can make a folder a git directory.
    pub(crate) old_markers: BTreeSet<AbsPath>,
    /// Sorted by path.
    pub(crate) list: Vec<Change>,
    /// For files that had several names, the names that are in their old state. An earlier undo may have put a
    /// copy there.
    pub(crate) intact_links: Vec<(FileKey, AbsPath)>,
}

impl<'a> Changes<'a> {
    /// Reads `range`, and fails if it has more than `max_paths` paths.
    pub fn read(journal: &'a Journal, range: Range, max_paths: usize) -> Result<Self, JournalError> {
        let contents = Contents::new(journal)?;
        let mut history = History::read(&contents, range, max_paths)?;
        let at_launch = journal.meta.git_dirs.iter().map(|path| journal.host_path(path)).collect();
        let mut git_dirs = GitDirs { at_launch, ..GitDirs::default() };
        (history.adopt_disguised_folders(&contents.tree, max_paths))
            .and_then(|()| history.find_bare_repositories(&contents.tree, &mut git_dirs))
            .context("inspect the session's folders")?;
        let paths = std::mem::take(&mut history.paths);
        let is_marker = |path: &AbsPath| MARKER_NAMES.iter().any(|name| path.is_named(name));
        let old_markers = paths.iter().filter(|(path, history)| history.old.is_some() && is_marker(path));
        let old_markers = old_markers.map(|(path, _)| path.clone()).collect();
        let folders: Vec<AbsPath> = journal.meta.folders.iter().map(|path| journal.host_path(path)).collect();
        let mut changes = Self {
            contents,
            range,
            history,
            git_dirs,
            old_markers,
            list: Vec::new(),
            intact_links: Vec::new(),
        };
        for (path, path_history) in paths {
            if !folders.iter().any(|folder| path.is_within(folder)) {
                changes.history.is_damaged = true;
                continue;
            }
            let was_linked = |key: &FileKey| {
                changes.history.files[key].old.as_ref().is_some_and(|old| old.status.is_hard_linked())
            };
            let linked = path_history.old.filter(was_linked);
            let git = changes.git_dirs.classify(&path);
            let change = changes.compare(&path, path_history, git).context(format_args!("inspect {path}"))?;
            match change {
                Some(change) => changes.list.push(change),
                None => changes.intact_links.extend(linked.map(|key| (key, path))),
            }
        }
        Ok(changes)
    }

    /// Whether there is a change that a person would want undone.
    pub fn has_any(&self) -> bool {
        self.list.iter().any(|change| {
            let is_new_folder =
                change.old.is_none() && change.new.as_ref().is_some_and(|new| new.status.is_folder());
            // A new folder stays if it has somebody else's files in it.
            !change.is_new_object()
                && !change.is_shallow_list()
                && !change.is_index_refresh()
                && !is_new_folder
        })
    }

    fn compare(
        &self,
        path: &AbsPath,
        history: PathHistory,
        git: Option<GitFile>,
    ) -> io::Result<Option<Change>> {
        let files = &self.history.files;
        let old = history.old.and_then(|key| Some((key, files.get(&key)?.old.clone()?)));
        let current = self.contents.on_host(path)?;
        let (new_file, is_current) = self.last_file(path, &history, current.as_ref())?;
        let new = if is_current { current.clone() } else { new_file.map(|key| files[&key].new.clone()) };
        let was_moved_here = new_file.is_some_and(|key| files[&key].old.is_some());
        let is_unsaved =
            || path.ancestor_keys().any(|folder| self.history.unsaved_folders.contains_key(folder));
        if old.is_none() && !was_moved_here && is_unsaved() {
            return Ok(None);
        }
        let (is_same_as_new, has_same_bytes) =
            self.is_old_state(path, old.as_ref(), new.as_ref(), new_file)?;
        let (is_restored, has_same_bytes) = if is_current {
            (is_same_as_new, has_same_bytes)
        } else {
            self.is_old_state(path, old.as_ref(), current.as_ref(), None)?
        };
        let is_folder = |state: Option<&Snapshot>| state.is_some_and(|state| state.status.is_folder());
        // Somebody else has needed the folder that the session removed, and has chosen its mode.
        let is_folder_recreated = is_folder(old.as_ref().map(|(_, old)| old))
            && is_folder(current.as_ref())
            && !is_folder(new.as_ref());
        let is_file_changed = |key: Option<FileKey>| key.is_some_and(|key| files[&key].is_changed_by_others);
        let change = Change {
            path: path.clone(),
            is_conflict: !is_current || !history.interruptions.is_empty() || is_file_changed(new_file),
            interruptions: history.interruptions,
            old,
            new,
            new_file,
            current,
            has_same_bytes,
            git,
        };
        // The rest of an index can be forged too, so an index that the session has written is always restored.
        let is_rewritten_index = change.is_index_refresh()
            && !change.is_conflict
            && change
                .old_state()
                .zip(change.current.as_ref())
                .is_some_and(|(old, current)| old.status.stamp() != current.status.stamp());
        let is_kept = is_rewritten_index || self.is_packed_ref(&change)?;
        Ok((is_kept || !(is_same_as_new || is_restored || is_folder_recreated)).then_some(change))
    }

    /// Whether the session has written a loose ref, and somebody's `git gc` has since moved it into `packed-refs`.
    pub(crate) fn is_packed_ref(&self, change: &Change) -> io::Result<bool> {
        let git = change.git.as_ref().filter(|git| git.part == GitPart::Refs);
        let is_gone = change.old.is_none() && change.new.is_some() && change.current.is_none();
        let loose = git.filter(|_| is_gone).and_then(|git| refs::loose_ref(&change.path, &git.repository));
        let Some((git_dir, name)) = loose else { return Ok(false) };
        let packed =
            self.contents.read_regular(self.contents.on_host(&git_dir.join("packed-refs"))?.as_ref())?;
        Ok(refs::packed_refs(&packed).contains_key(&name))
    }

    /// The file that the session has left at `path`, and whether `current` is the state that the session has left.
    fn last_file(
        &self,
        path: &AbsPath,
        history: &PathHistory,
        current: Option<&Snapshot>,
    ) -> io::Result<(Option<FileKey>, bool)> {
        let status = current.map(|current| &current.status);
        if self.history.can_have_left(history.pending, status) {
            return Ok((status.and_then(|status| self.history.key_of(status.id)), true));
        }
        let is_current = match (history.new.map(|key| &self.history.files[&key]), current) {
            (Some(file), Some(_)) if file.is_opaque => true,
            (Some(file), Some(current)) => {
                (file.new.status.id == current.status.id && self.history.can_have_left(file.writing, status))
                    || self.contents.is_unchanged(path, &file.new, current)?
            }
            (file, current) => file.is_none() && current.is_none(),
        };
        Ok((history.new, is_current))
    }

    /// Whether `state`, which is a state of the file `key`, equals `old`, and whether at least its contents do.
    fn is_old_state(
        &self,
        path: &AbsPath,
        old: Option<&(FileKey, Snapshot)>,
        state: Option<&Snapshot>,
        key: Option<FileKey>,
    ) -> io::Result<(bool, bool)> {
        let (Some((old_key, old)), Some(state)) = (old, state) else {
            return Ok((old.is_none() && state.is_none(), false));
        };
        let file = &self.history.files[old_key];
        let is_same_file = key == Some(*old_key);
        if file.is_opaque && !is_same_file {
            return Ok((true, true));
        }
        let has_same_bytes = self.has_old_bytes(path, *old_key, state, is_same_file)?;
        let has_same_links = is_same_file
            || old.status.id == state.status.id
            || old.status.is_folder()
            || old.status.links == state.status.links;
        Ok((has_same_bytes && has_same_links && old.status.mode == state.status.mode, has_same_bytes))
    }

    /// Whether `state` has the contents that the file `key` had at the start. `is_same_file` says that it is a state of
    /// that file.
    pub(crate) fn has_old_bytes(
        &self,
        path: &AbsPath,
        key: FileKey,
        state: &Snapshot,
        is_same_file: bool,
    ) -> io::Result<bool> {
        let file = &self.history.files[&key];
        let Some(old) = &file.old else { return Ok(false) };
        if is_same_file && !file.is_rewritten && self.contents.is_copy(&file.new.status, &state.status)? {
            return Ok(true);
        }
        let has_same_bytes = self.contents.has_same_bytes(path, old, state)?;
        has_same_bytes.map_or_else(|| self.contents.is_copy(&old.status, &state.status), Ok)
    }
}
