//! Decides whether a change is recorded, and whether the old contents must be saved for it.

use std::fs::File;
use std::hash::BuildHasher;
use std::io;
use std::os::fd::AsFd;
use std::sync::{MutexGuard, PoisonError};

use airlock_base::AbsPath;
use airlock_journal::file::{FileId, Kind, Stamp, Status};
use airlock_journal::log::{Author, BlobName, Content, Effect, Record, Snapshot};
use airlock_journal::store::SaveMethod;
use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};

use super::open_files::OpenFiles;
use super::rebuildable::RebuildableFolders;
use super::{Recorder, Target, report_failure};
use crate::broker::writes::handler::{Attempt, Stop};
use crate::sys::linux::has_writers;
use crate::write_protocol::{FromBroker, JournalRequest};

/// A larger file that is edited in place is saved only if that takes no space.
const MAX_COPIED_FOR_EDIT: u64 = 100 << 20;
/// With more entries than this, a cache is emptied. That only makes the journal save some things twice.
pub const MAX_CACHED: usize = 100_000;

/// What a broker knows about the changes since the last checkpoint.
pub struct State {
    pub open_files: OpenFiles,
    pub rebuildable: RebuildableFolders,
    pub is_interrupted: bool,
    /// The recorded path of each file that the session has given a second name in a rebuildable folder.
    pub outward_links: HashMap<FileId, AbsPath>,
    /// The closed files whose contents need no saving, because they are new or have been saved. Each has its stamp and
    /// the hash of its path, which show whether somebody else has changed or moved it.
    saved: HashMap<FileId, (Stamp, u64)>,
    unsaved_folders: HashSet<AbsPath>,
}

impl State {
    pub fn new((seconds, nanoseconds): (i64, i64)) -> Self {
        Self {
            open_files: OpenFiles::default(),
            rebuildable: RebuildableFolders::new(seconds * 1_000_000_000 + nanoseconds),
            is_interrupted: false,
            outward_links: HashMap::default(),
            saved: HashMap::default(),
            unsaved_folders: HashSet::default(),
        }
    }

    /// From now on, every file is saved again before it changes.
    pub fn start_interval(&mut self) {
        self.saved.clear();
        self.unsaved_folders.clear();
        self.open_files.start_interval();
    }

    pub fn is_saved(&self, path: &AbsPath, status: &Status) -> bool {
        self.open_files.is_saved(status.id, path)
            || self.saved.get(&status.id) == Some(&(status.stamp(), FixedState::default().hash_one(path)))
    }

    pub fn mark_saved(&mut self, path: &AbsPath, status: &Status) {
        if self.saved.len() >= MAX_CACHED {
            self.saved.clear();
        }
        self.saved.insert(status.id, (status.stamp(), FixedState::default().hash_one(path)));
    }

    /// Call this when the file `id` has lost the name `path`.
    pub fn forget(&mut self, id: FileId, path: &AbsPath) {
        self.saved.remove(&id);
        self.open_files.remove_name(id, path);
        if self.outward_links.get(&id) == Some(path) {
            self.outward_links.remove(&id);
        }
    }

    pub fn move_name(&mut self, status: &Status, from: &AbsPath, to: &AbsPath) {
        if self.is_saved(from, status) {
            self.mark_saved(to, status);
        }
        self.open_files.move_name(status.id, from, to);
        if let Some(path) = self.outward_links.get_mut(&status.id).filter(|path| *path == from) {
            path.clone_from(to);
        }
    }
}

/// Whether a journal covers a path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Coverage {
    Recorded,
    /// The path is in this rebuildable folder.
    Rebuildable(AbsPath),
    Outside,
}

/// What is about to happen to a file's contents.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    /// Nothing. Only the file's attributes change.
    None,
    /// Nothing, but a small file is cheap to save, and can then be restored whatever happens to its new name.
    Move,
    /// Some of them may be overwritten.
    Edit,
    /// They are cut off, or can be changed without a record from now on.
    Overwrite,
    /// The file loses this name.
    Removal,
}

/// The exclusive right to record one change.
pub struct Recording<'a> {
    pub recorder: &'a Recorder,
    pub state: MutexGuard<'a, State>,
}

impl Attempt<'_> {
    /// Starts to record a change of `targets`, each with whether it is a folder. `None` if the journal covers none.
    pub(super) fn start_recording<const N: usize>(
        &self,
        targets: [(Target<'_>, bool); N],
    ) -> Result<Option<(Recording<'_>, [Coverage; N])>, Stop> {
        let depths = targets.map(|(target, _)| self.handler.rules.journaled_from(target.path));
        let Some(first) = depths.iter().position(Option::is_some) else { return Ok(None) };
        let joined = self.handler.journal.recorder(self.handler);
        let joined =
            joined.inspect_err(|error| report_failure(&self.handler.daemon, targets[first].0.path, error));
        let Some(recorder) = joined? else { return Ok(None) };
        let state = recorder.interrupt_ended.wait_while(recorder.lock(), |state| state.is_interrupted);
        let mut recording = Recording { recorder, state: state.unwrap_or_else(PoisonError::into_inner) };
        let mut coverage = [const { Coverage::Outside }; N];
        for (index, (target, is_folder)) in targets.into_iter().enumerate() {
            coverage[index] = recording.coverage(target, is_folder, depths[index])?;
        }
        Ok(Some((recording, coverage)))
    }
}

impl Recording<'_> {
    /// `depth` is what the sandbox's own rules say about the path.
    fn coverage(
        &mut self,
        target: Target<'_>,
        is_folder: bool,
        depth: Option<usize>,
    ) -> Result<Coverage, Stop> {
        let path = target.path;
        let depth = match &self.recorder.session_rules {
            Some(rules) => depth.and(rules.journaled_from(path)).filter(|_| !rules.hides(path)),
            None => depth,
        };
        let Some(depth) = depth else { return Ok(Coverage::Outside) };
        let Some(folder) = self.state.rebuildable.around(&self.recorder.areas, path, depth, is_folder) else {
            return Ok(Coverage::Recorded);
        };
        if !self.state.unsaved_folders.contains(&folder) {
            self.append(path, &[Record::Unsaved(folder.clone())])?;
            if self.state.unsaved_folders.len() >= MAX_CACHED {
                self.state.unsaved_folders.clear();
            }
            self.state.unsaved_folders.insert(folder.clone());
        }
        Ok(Coverage::Rebuildable(folder))
    }

    /// Whether the session must not see `path`, although this sandbox can.
    pub fn is_hidden_from_session(&self, path: &AbsPath) -> bool {
        self.recorder.session_rules.as_ref().is_some_and(|rules| rules.hides(path))
    }

    /// Appends the records that must precede a change of `path`. An error refuses the change.
    pub fn append(&self, path: &AbsPath, records: &[Record]) -> Result<(), Stop> {
        Ok(self
            .recorder
            .log
            .append(records)
            .inspect_err(|error| report_failure(&self.recorder.daemon, path, error))?)
    }

    /// Appends the records that follow a change. Without them the change counts as unfinished, and can still be
    /// undone, so an error is not passed on.
    pub fn append_results(&self, records: &[Record]) {
        self.recorder.log.append(records).ok();
    }

    pub fn record_result(&self, path: &AbsPath, state: Option<(Snapshot, Effect)>) {
        self.append_results(&[Record::After(Author::Session, path.clone(), state)]);
    }

    /// Call this before the log shows `path` as absent. If the file `has_other_recorded_name`, and can be written through
    /// a name that is not recorded, whatever happens to it from now on counts as the session's work.
    pub fn leave_writable(&self, path: &AbsPath, status: Status, has_other_recorded_name: bool) {
        if has_other_recorded_name && status.kind == Kind::File {
            self.record_result(path, Some((status.into(), Effect::Opened(status.id))));
        }
    }

    /// The state of `target`, with its contents if `loss` calls for that and the journal lacks them.
    fn capture(&self, target: Target<'_>, status: Status, loss: Loss) -> Result<Snapshot, Stop> {
        let Target { place, path } = target;
        let is_optional = loss == Loss::Move;
        if loss == Loss::None || self.state.is_saved(path, &status) {
            return Ok(Snapshot::without_contents(place, status)?);
        }
        match Snapshot::with_contents(place, status, |file| self.save_blob(file, path, &status, loss)) {
            Err(_) if is_optional => Ok(Snapshot::without_contents(place, status)?),
            // Somebody else has just replaced or removed the file.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Stop::WouldBlock),
            result => {
                let snapshot =
                    result.inspect_err(|error| report_failure(&self.recorder.daemon, path, error))?;
                Ok(snapshot.without_exclude_block(path))
            }
        }
    }

    /// Saves what `target` would lose, and announces its change. Returns the old state.
    pub fn announce(
        &mut self,
        target: Target<'_>,
        status: Option<Status>,
        loss: Loss,
    ) -> Result<Announced, Stop> {
        let old = status.map(|status| self.capture(target, status, loss)).transpose()?;
        let mut announced = Announced { path: target.path.clone(), old: None, linked_blob: None };
        let mut has_contents = false;
        if let Some(old) = &old {
            has_contents = old.content.is_some() && old.status.kind == Kind::File;
            announced.old = Some(if has_contents { old.status.into() } else { old.clone() });
            if let (Some(Content::Blob(name)), Loss::Removal) = (&old.content, loss) {
                announced.linked_blob = Some(*name);
            }
        }
        let appended = self.append(target.path, &[Record::Before(Author::Session, target.path.clone(), old)]);
        appended.inspect_err(|_| self.remove_blob(announced.linked_blob))?;
        if let Some(status) = status.filter(|_| has_contents && announced.linked_blob.is_none()) {
            self.state.mark_saved(target.path, &status);
        }
        Ok(announced)
    }

    /// Records that an announced change has not happened.
    pub fn cancel(&self, Announced { path, old, linked_blob }: Announced) {
        self.remove_blob(linked_blob);
        self.record_result(&path, old.map(|old| (old.clone(), Effect::Kept(old.status.id))));
    }

    fn save_blob(
        &self,
        file: &File,
        path: &AbsPath,
        status: &Status,
        loss: Loss,
    ) -> io::Result<Option<BlobName>> {
        let method = match loss {
            Loss::Removal if status.links == 1 && has_writers(file.as_fd()).is_ok_and(|has| !has) => {
                SaveMethod::HardLink(path.clone())
            }
            Loss::Edit if status.size > MAX_COPIED_FOR_EDIT => SaveMethod::ReflinkOnly,
            _ => SaveMethod::Copy,
        };
        let (name, may_fail) = (BlobName::random()?, matches!(method, SaveMethod::ReflinkOnly));
        let request = FromBroker::Journal(JournalRequest::SaveBlob(name, method));
        match self.recorder.daemon.request(&request, &[file.as_fd()]) {
            Ok(_) => Ok(Some(name)),
            Err(_) if may_fail => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn remove_blob(&self, name: Option<BlobName>) {
        // A reader notices if a hard link that is left behind has changed.
        name.and_then(|name| {
            self.recorder.daemon.request(&FromBroker::Journal(JournalRequest::RemoveBlob(name)), &[]).ok()
        });
    }
}

/// A change whose old state is in the log.
pub struct Announced {
    pub path: AbsPath,
    /// Without the contents of a regular file.
    pub old: Option<Snapshot>,
    /// A blob that may be a hard link to the file, and must not outlast a removal that fails.
    pub linked_blob: Option<BlobName>,
}
