//! Watches the files that the session has open for writing, and records each one's state once it is closed.
//!
//! That state is how an undo tells the session's writes from later ones. The kernel does not report the last close to
//! the broker, so a thread asks about each file, soon after it was opened and then less and less often.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::os::fd::AsFd;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use airlock_base::AbsPath;
use airlock_journal::file::{FileId, Status};
use airlock_journal::is_in_dot_git;
use airlock_journal::log::{Content, Digest, Record, Snapshot};
use foldhash::HashMap;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::Recorder;
use super::recording::Recording;
use crate::sys::linux::has_writers;

const FIRST_DELAY: Duration = Duration::from_micros(500);
const MAX_DELAY: Duration = Duration::from_millis(100);
/// The most files that are inspected at once, each with a descriptor.
const BATCH_SIZE: usize = 64;
/// A larger file gets no digest, so that only its size and time show whether it has changed.
const MAX_HASHED_SIZE: u64 = 8 << 20;
const MAX_HASHED_INDEX_SIZE: u64 = 64 << 20;
/// How much of the session's own versions is kept between two checkpoints. With them, a diff can show a file that
/// somebody has changed since. An undo does not need them.
const VERSION_BUDGET: u64 = 32 << 20;
/// What each version counts at least, except for the small files that record git's refs.
const MIN_VERSION_COST: u64 = 32 << 10;

#[derive(Default)]
pub struct OpenFiles {
    files: HashMap<FileId, OpenFile>,
    /// When each file is inspected next.
    queue: BinaryHeap<Reverse<(Instant, FileId)>>,
    /// When the watching thread wakes by itself, if it is waiting for a time.
    next_wake: Option<Instant>,
    last_use: u64,
    budget_used: u64,
}

struct OpenFile {
    paths: Vec<AbsPath>,
    /// Whether the journal has the contents from the last checkpoint, or needs none.
    is_saved: bool,
    /// Changes whenever the session uses the file, which outdates an inspection that is under way.
    last_use: u64,
    delay: Duration,
}

/// Which files get a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sealing {
    /// Those that are known to be closed.
    Closed,
    /// All of them.
    All,
}

/// A file that is still open although its state has been recorded.
pub struct StillOpen {
    pub id: FileId,
    pub paths: Vec<AbsPath>,
}

/// One look at an open file.
struct Inspection {
    id: FileId,
    last_use: u64,
    paths: Vec<AbsPath>,
    /// `None` if the file is at none of its paths.
    file: Option<File>,
    /// `None` if the kernel does not say.
    is_open: Option<bool>,
    snapshot: Option<Snapshot>,
}

impl OpenFiles {
    pub fn start_interval(&mut self) {
        self.budget_used = 0;
    }

    pub fn paths(&self, id: FileId) -> &[AbsPath] {
        self.files.get(&id).map_or(&[], |file| &file.paths)
    }

    pub fn is_saved(&self, id: FileId, path: &AbsPath) -> bool {
        self.files.get(&id).is_some_and(|file| file.is_saved && file.paths.contains(path))
    }

    /// Notes that the session is using the file again. Returns whether the log shows it as open at `path`, so that
    /// the use needs no record.
    pub fn touch(&mut self, id: FileId, path: &AbsPath, loses_contents: bool) -> bool {
        self.update(id, |file| file.paths.contains(path) && (file.is_saved || !loses_contents))
            .unwrap_or(false)
    }

    pub fn add_name(&mut self, id: FileId, path: &AbsPath) {
        self.update(id, |file| file.paths.extend((!file.paths.contains(path)).then(|| path.clone())));
    }

    pub fn move_name(&mut self, id: FileId, from: &AbsPath, to: &AbsPath) {
        self.update(id, |file| file.paths.retain(|path| path != from));
        self.add_name(id, to);
    }

    pub fn remove_name(&mut self, id: FileId, path: &AbsPath) {
        self.update(id, |file| file.paths.retain(|other| other != path));
        if self.files.get(&id).is_some_and(|file| file.paths.is_empty()) {
            self.files.remove(&id);
        }
    }

    fn update<T>(&mut self, id: FileId, change: impl FnOnce(&mut OpenFile) -> T) -> Option<T> {
        let file = self.files.get_mut(&id)?;
        self.last_use += 1;
        file.last_use = self.last_use;
        Some(change(file))
    }

    /// Takes the files whose time has come off the queue.
    fn take_due(&mut self) -> Vec<FileId> {
        let (now, mut due) = (Instant::now(), Vec::new());
        while due.len() < BATCH_SIZE && self.queue.peek().is_some_and(|Reverse((time, _))| *time <= now) {
            due.extend(self.queue.pop().map(|Reverse((_, id))| id).filter(|id| !due.contains(id)));
        }
        due
    }

    /// Whether the session's version of the file at `path` is to be kept.
    fn takes_version(&mut self, path: &AbsPath, size: u64) -> bool {
        let cost = if is_in_dot_git(path) { size } else { size.max(MIN_VERSION_COST) };
        let fits = !Digest::ignores_size(path) && (self.budget_used + cost <= VERSION_BUDGET || cost < 100);
        self.budget_used += if fits { cost } else { 0 };
        fits
    }
}

impl Recording<'_> {
    /// Call this once the log shows the file `id` as open at `path`.
    pub fn watch_open_file(&mut self, id: FileId, path: &AbsPath, is_saved: bool) {
        let open_files = &mut self.state.open_files;
        if open_files.paths(id).is_empty() {
            open_files
                .files
                .insert(id, OpenFile { paths: Vec::new(), is_saved, last_use: 0, delay: FIRST_DELAY });
            let time = Instant::now() + FIRST_DELAY;
            open_files.queue.push(Reverse((time, id)));
            if open_files.next_wake.is_none_or(|next_wake| time < next_wake) {
                open_files.next_wake = Some(time);
                self.recorder.file_opened.notify_one();
            }
        }
        open_files.update(id, |file| file.is_saved |= is_saved);
        open_files.add_name(id, path);
    }
}

impl Recorder {
    /// Runs for as long as the broker does.
    pub(super) fn watch_open_files(&self) {
        let mut state = self.lock();
        loop {
            let due = state.open_files.take_due();
            if !due.is_empty() {
                drop(state);
                self.seal(&due, Sealing::Closed, true);
                state = self.lock();
                continue;
            }
            state.open_files.next_wake = state.open_files.queue.peek().map(|Reverse((time, _))| *time);
            state = match state.open_files.next_wake {
                None => self.file_opened.wait(state).unwrap_or_else(PoisonError::into_inner),
                Some(time) => {
                    let waited =
                        self.file_opened.wait_timeout(state, time.saturating_duration_since(Instant::now()));
                    waited.unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
    }

    /// Inspects every open file now.
    pub(super) fn seal_all(&self, sealing: Sealing) -> Vec<StillOpen> {
        let ids: Vec<FileId> = self.lock().open_files.files.keys().copied().collect();
        ids.chunks(BATCH_SIZE).flat_map(|ids| self.seal(ids, sealing, false)).collect()
    }

    /// Records the state of some of the files `ids`, and stops watching those. The session's calls wait only for the
    /// steps that take the lock, and not for files to be opened or read.
    fn seal(&self, ids: &[FileId], sealing: Sealing, requeues: bool) -> Vec<StillOpen> {
        let state = self.lock();
        let watched = ids.iter().filter_map(|id| Some((*id, state.open_files.files.get(id)?)));
        let mut inspections: Vec<Inspection> = watched.map(|(id, file)| Inspection::new(id, file)).collect();
        drop(state);
        inspections.iter_mut().for_each(|inspection| self.find_file(inspection));
        // The question makes an `open` for writing fail at that moment, so the broker must not be making one.
        let state = self.lock();
        inspections.iter_mut().for_each(Inspection::ask_whether_open);
        drop(state);
        let is_sealed =
            |inspection: &Inspection| sealing == Sealing::All || inspection.is_open == Some(false);
        inspections.iter_mut().filter(|inspection| is_sealed(inspection)).for_each(Inspection::read_contents);

        let (mut state, mut records, mut still_open) = (self.lock(), Vec::new(), Vec::new());
        for inspection in inspections {
            let (is_sealed, id) = (is_sealed(&inspection), inspection.id);
            let open_files = &mut state.open_files;
            let Some(file) = open_files.files.get_mut(&id) else { continue };
            let is_outdated = file.last_use != inspection.last_use;
            if is_outdated || (!is_sealed && inspection.file.is_some()) {
                file.delay = MAX_DELAY.min(file.delay * 2);
                if requeues && (is_outdated || inspection.is_open.is_some()) {
                    open_files.queue.push(Reverse((Instant::now() + file.delay, id)));
                }
                continue;
            }
            let is_saved = open_files.files.remove(&id).is_some_and(|file| file.is_saved);
            let (Some(mut snapshot), Some(path)) = (inspection.snapshot, inspection.paths.last()) else {
                continue;
            };
            snapshot.content =
                snapshot.content.filter(|_| open_files.takes_version(path, snapshot.status.size));
            if is_saved {
                state.mark_saved(path, &snapshot.status);
            }
            let is_still_open = inspection.is_open == Some(true);
            records.push(Record::Written { snapshot, is_still_open });
            still_open.extend(is_still_open.then_some(StillOpen { id, paths: inspection.paths }));
        }
        // Without these records, the files count as open until the session ends.
        self.log.append(&records).ok();
        still_open
    }

    fn find_file(&self, inspection: &mut Inspection) {
        inspection.file = inspection.paths.iter().find_map(|path| {
            let open = |flags: OFlags| self.areas.latest().open_judged(path, flags | OFlags::NOFOLLOW);
            let file = match open(OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY) {
                Err(Errno::ACCESS | Errno::AGAIN) => open(OFlags::PATH),
                result => result,
            };
            file.ok()
                .filter(|file| Status::of(file).is_ok_and(|status| status.id == inspection.id))
                .map(File::from)
        });
    }
}

impl Inspection {
    fn new(id: FileId, file: &OpenFile) -> Self {
        Self {
            id,
            last_use: file.last_use,
            paths: file.paths.clone(),
            file: None,
            is_open: None,
            snapshot: None,
        }
    }

    fn ask_whether_open(&mut self) {
        if let Some(file) = &self.file {
            self.is_open = has_writers(file.as_fd()).ok();
            self.snapshot = Status::of(file).ok().map(Snapshot::from);
        }
    }

    /// Adds the digest and the contents to the snapshot, unless the file is large or changes meanwhile.
    fn read_contents(&mut self) {
        let (Some(file), Some(snapshot), Some(path)) = (&self.file, &mut self.snapshot, self.paths.last())
        else {
            return;
        };
        let status = snapshot.status;
        let limit = if Digest::ignores_size(path) { MAX_HASHED_INDEX_SIZE } else { MAX_HASHED_SIZE };
        // Git never rewrites an object.
        if status.size > limit
            || (is_in_dot_git(path) && path.iter().rev().nth(2).is_some_and(|name| name == "objects"))
        {
            return;
        }
        let Ok(bytes) = Snapshot::read_inline(file, &status) else { return };
        let digest =
            bytes.as_deref().map_or_else(|| Digest::of(std::io::Read::take(file, limit)), Digest::of);
        if Status::of(file).is_ok_and(|now| now.stamp() == status.stamp()) {
            (snapshot.digest, snapshot.content) = (digest.ok(), bytes.map(Content::Inline));
        }
    }
}
