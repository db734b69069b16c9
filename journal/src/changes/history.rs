//! Replays part of a log, to find which file each path had at the start and at the end.
//!
//! Paths and files are tracked separately, because a file can move and can have several names. Each record of a
//! change says what was there before. If that is not what the previous record left, somebody else has changed it.

use std::collections::BTreeMap;
use std::io;

use airlock_base::{AbsPath, Context};
use foldhash::{HashMap, HashSet};

use crate::JournalError;
use crate::file::{FileId, Kind, Status};
use crate::log::{Author, Content, Effect, Record, Snapshot};
use crate::store::Contents;

/// The records from some offset to the end of a log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Range {
    /// Every change, whether the session or a restore has made it.
    Since(u64),
    /// Only the changes of restores. To a redo, the session's later changes are somebody else's.
    SinceUndo(u64),
}

/// Identifies a file within one history. Unlike a [`FileId`], it is never used again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileKey(u64);

/// A change whose end the log does not show. The number counts the [`Record::End`]s before it.
#[derive(Debug, Clone, Copy)]
pub struct Unfinished(usize);

pub struct FileHistory {
    /// The state at the start, or `None` if the file was created later.
    pub old: Option<Snapshot>,
    /// The last known state.
    pub new: Snapshot,
    pub is_rewritten: bool,
    pub is_opaque: bool,
    pub is_changed_by_others: bool,
    /// Present while the file is open for writing.
    pub writing: Option<Unfinished>,
    /// How many known paths have the file now.
    names: u32,
}

#[derive(Default)]
pub struct PathHistory {
    pub old: Option<FileKey>,
    pub new: Option<FileKey>,
    /// For each time that somebody else has changed the path between two changes of the session, the states before and
    /// after that.
    pub interruptions: Vec<States>,
    pub pending: Option<Unfinished>,
}

/// The states of a path before and after some changes.
pub type States = [Option<Snapshot>; 2];

#[derive(Default)]
pub struct History {
    /// By the host's current paths.
    pub paths: BTreeMap<AbsPath, PathHistory>,
    pub files: HashMap<FileKey, FileHistory>,
    /// The rebuildable folders, whose changes have no records and no end.
    pub unsaved_folders: BTreeMap<AbsPath, Unfinished>,
    /// The files that were open for writing when the session was last paused.
    pub open_files: HashSet<FileId>,
    pub is_damaged: bool,
    keys: HashMap<FileId, FileKey>,
    next_key: u64,
    /// The time of each [`Record::End`], and finally the journal's own deadline.
    deadlines: Vec<i64>,
}

impl History {
    pub fn read(contents: &Contents<'_>, range: Range, max_paths: usize) -> Result<Self, JournalError> {
        let (journal, mut history) = (contents.journal, Self::default());
        let (Range::Since(start) | Range::SinceUndo(start)) = range;
        let last_deadline = journal.deadline()?;
        history.is_damaged = journal.read(start, |offset, record| {
            history.replay(contents, range, offset, record).context("read a saved file")?;
            if history.paths.len() > max_paths { Err(JournalError::TooManyPaths(max_paths)) } else { Ok(()) }
        })?;
        history.deadlines.push(last_deadline);
        Ok(history)
    }

    /// Whether the unfinished change can have left a file in the state `status`.
    pub fn can_have_left(&self, change: Option<Unfinished>, status: Option<&Status>) -> bool {
        let deadline = change.map(|Unfinished(ends)| self.deadlines.get(ends).copied().unwrap_or(i64::MAX));
        deadline.is_some_and(|deadline| status.is_none_or(|status| status.changed <= deadline))
    }

    /// The file that has the id `id` at the end.
    pub fn key_of(&self, id: FileId) -> Option<FileKey> {
        self.keys
            .get(&id)
            .copied()
            .filter(|key| self.files.get(key).is_some_and(|file| file.new.status.id == id))
    }

    fn replay(
        &mut self,
        contents: &Contents<'_>,
        range: Range,
        offset: u64,
        record: Record,
    ) -> io::Result<()> {
        let counts = |author: Author| author == Author::Restore || matches!(range, Range::Since(_));
        let host_path = |path: &AbsPath| contents.journal.host_path(path);
        let unloaded = |mut snapshot: Snapshot| {
            if snapshot.status.kind == Kind::File && matches!(snapshot.content, Some(Content::Inline(_))) {
                snapshot.content = Some(Content::InLog(offset));
            }
            snapshot
        };
        let announces_change = matches!(record, Record::Before(..));
        match record {
            Record::Before(author, path, seen) | Record::Saved(author, path, seen) if counts(author) => {
                let path = host_path(&path);
                if author == Author::Restore {
                    self.expect_unrecorded_change(&path);
                }
                self.observe(contents, path, seen.map(unloaded), announces_change)?;
            }
            Record::After(author, path, state) if counts(author) => {
                self.finish_change(&host_path(&path), state.map(|(state, effect)| (unloaded(state), effect)));
            }
            Record::Written { snapshot, is_still_open } => {
                let id = snapshot.status.id;
                if is_still_open {
                    self.open_files.insert(id)
                } else {
                    self.open_files.remove(&id)
                };
                if let Some(file) = self.key_of(id).and_then(|key| self.files.get_mut(&key))
                    && counts(Author::Session)
                {
                    (file.new, file.writing) = (unloaded(snapshot), None);
                }
            }
            Record::Unsaved(folder) if counts(Author::Session) => {
                _ = self.unsaved_folders.insert(host_path(&folder), Unfinished(self.deadlines.len()))
            }
            Record::End(time) => {
                self.deadlines.push(time);
                self.open_files.clear();
            }
            _ => {}
        }
        Ok(())
    }

    /// In a folder that the session has made and then tagged, what a restore finds at `path` is the session's work.
    fn expect_unrecorded_change(&mut self, path: &AbsPath) {
        if self.unsaved_folders.is_empty() {
            return;
        }
        let mut recorded = path.ancestor_keys().skip(1).filter(|folder| self.paths.contains_key(*folder));
        let unrecorded = recorded.find_map(|folder| self.unsaved_folders.get(folder));
        if let Some(unrecorded) = unrecorded {
            self.paths.entry(path.clone()).or_default().pending.get_or_insert(*unrecorded);
        }
    }

    /// Takes note that `path` has been found in the state `seen`.
    fn observe(
        &mut self,
        contents: &Contents<'_>,
        path: AbsPath,
        seen: Option<Snapshot>,
        announces_change: bool,
    ) -> io::Result<()> {
        let mut history = match self.paths.remove(&path) {
            Some(history) => self.observe_again(contents, &path, history, seen)?,
            None => {
                let key = seen.map(|seen| self.observe_first(contents, &path, seen)).transpose()?;
                self.move_name(None, key);
                PathHistory { old: key, new: key, ..PathHistory::default() }
            }
        };
        history.pending = announces_change.then_some(Unfinished(self.deadlines.len()));
        self.paths.insert(path, history);
        Ok(())
    }

    /// A path that the range has not had before can only have a known file if that file had several names.
    fn observe_first(
        &mut self,
        contents: &Contents<'_>,
        path: &AbsPath,
        seen: Snapshot,
    ) -> io::Result<FileKey> {
        let was_linked =
            |key: &FileKey| self.files[key].old.as_ref().is_some_and(|old| old.status.is_hard_linked());
        match self.key_of(seen.status.id).filter(was_linked) {
            Some(key) => self.observe_file(contents, path, key, &seen, false).map(|_| key),
            None => Ok(self.add_file(Some(seen.clone()), seen)),
        }
    }

    fn observe_again(
        &mut self,
        contents: &Contents<'_>,
        path: &AbsPath,
        mut history: PathHistory,
        seen: Option<Snapshot>,
    ) -> io::Result<PathHistory> {
        let is_own = self.can_have_left(history.pending, seen.as_ref().map(|seen| &seen.status));
        let expected_state = history.new.map(|key| self.files[&key].new.clone());
        let (key, is_expected) = match (&seen, history.new) {
            (None, expected) => (None, expected.is_none()),
            (Some(seen), expected) => {
                let is_copy = |key: FileKey| contents.is_unchanged(path, &self.files[&key].new, seen);
                let key = match (self.key_of(seen.status.id), expected) {
                    (Some(key), _) if is_own || Some(key) == expected => Some(key),
                    // An editor has saved the file unchanged, for example.
                    (_, Some(expected)) if is_copy(expected)? => Some(expected),
                    _ => None,
                };
                match key {
                    Some(key) => (Some(key), self.observe_file(contents, path, key, seen, is_own)?),
                    None => {
                        let key = self.add_file(None, seen.clone());
                        self.files.entry(key).and_modify(|file| file.is_changed_by_others = !is_own);
                        (Some(key), false)
                    }
                }
            }
        };
        if !is_expected && !is_own {
            history.interruptions.push([expected_state, seen]);
        }
        self.move_name(std::mem::replace(&mut history.new, key), key);
        Ok(history)
    }

    /// Returns whether `seen` is a state that the session has left the file in.
    fn observe_file(
        &mut self,
        contents: &Contents<'_>,
        path: &AbsPath,
        key: FileKey,
        seen: &Snapshot,
        is_own: bool,
    ) -> io::Result<bool> {
        let is_being_written = self.can_have_left(self.files[&key].writing, Some(&seen.status));
        let Some(file) = self.files.get_mut(&key) else { return Ok(false) };
        let is_unchanged =
            !is_being_written && (file.is_opaque || contents.is_unchanged(path, &file.new, seen)?);
        let has_same_stamp = file.new.status.stamp() == seen.status.stamp();
        file.is_rewritten |= !is_unchanged && !has_same_stamp;
        file.is_changed_by_others |= !is_unchanged && !is_being_written && !is_own;
        file.writing = file.writing.filter(|_| is_being_written);
        // Moving a large file saves nothing, and neither does opening it. Its contents are saved when it is removed.
        if let Some(old) = &mut file.old
            && seen.content.is_some()
            && (!file.is_rewritten || (old.content.is_none() && old.status.stamp() == seen.status.stamp()))
        {
            old.content.clone_from(&seen.content);
        }
        let previous = std::mem::replace(&mut file.new, seen.clone());
        if is_unchanged {
            file.new.keep_contents_of(previous);
        }
        self.keys.insert(seen.status.id, key);
        Ok(is_unchanged || is_being_written)
    }

    fn finish_change(&mut self, path: &AbsPath, state: Option<(Snapshot, Effect)>) {
        // Without its first record, which only a damaged log lacks, nothing is known about a change.
        let Some(previous) = self.paths.get(path).map(|history| history.new) else { return };
        let key = state.map(|(snapshot, effect)| self.apply_effect(snapshot, effect));
        self.move_name(previous, key);
        let Some(history) = self.paths.get_mut(path) else { return };
        (history.new, history.pending) = (key, None);
        // A temporary file leaves no trace, so that memory grows only with the net changes.
        if key.is_none() {
            if history.old.is_none() && history.interruptions.is_empty() {
                self.paths.remove(path);
            }
            if let Some(key) =
                previous.filter(|key| self.files[key].names == 0 && self.files[key].old.is_none())
                && let Some(file) = self.files.remove(&key)
                && self.keys.get(&file.new.status.id) == Some(&key)
            {
                self.keys.remove(&file.new.status.id);
            }
        }
    }

    fn apply_effect(&mut self, snapshot: Snapshot, effect: Effect) -> FileKey {
        let known = match effect {
            Effect::Created | Effect::CreatedOpen => None,
            Effect::Kept(id) | Effect::Rewritten(id) | Effect::Opened(id) => {
                self.key_of(id).or_else(|| self.key_of(snapshot.status.id))
            }
        };
        let key = known.unwrap_or_else(|| self.add_file(None, snapshot.clone()));
        self.keys.insert(snapshot.status.id, key);
        let unfinished = Unfinished(self.deadlines.len());
        self.files.entry(key).and_modify(|file| {
            file.is_opaque |= snapshot.is_opaque;
            let previous = std::mem::replace(&mut file.new, snapshot);
            match effect {
                Effect::Kept(_) => file.new.keep_contents_of(previous),
                Effect::Created | Effect::Rewritten(_) => file.is_rewritten = true,
                Effect::CreatedOpen | Effect::Opened(_) => {
                    (file.is_rewritten, file.writing) = (true, Some(unfinished))
                }
            }
        });
        key
    }

    fn add_file(&mut self, old: Option<Snapshot>, new: Snapshot) -> FileKey {
        let key = FileKey(self.next_key);
        self.next_key += 1;
        self.keys.insert(new.status.id, key);
        let file = FileHistory {
            is_opaque: new.is_opaque,
            old,
            new,
            is_rewritten: false,
            is_changed_by_others: false,
            writing: None,
            names: 0,
        };
        self.files.insert(key, file);
        key
    }

    fn move_name(&mut self, from: Option<FileKey>, to: Option<FileKey>) {
        for (key, difference) in [(to, 1), (from, -1)] {
            if let Some(file) = key.and_then(|key| self.files.get_mut(&key)) {
                file.names = file.names.saturating_add_signed(difference);
            }
        }
    }
}

impl Snapshot {
    /// `earlier` is a state with the same contents, which it may know more about.
    fn keep_contents_of(&mut self, earlier: Self) {
        self.content = self.content.take().or(earlier.content);
        self.digest = self.digest.or(earlier.digest);
    }
}
