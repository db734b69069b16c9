//! One journal: its files and its locks.

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;

use airlock_base::folder::create_private;
use airlock_base::{AbsPath, Context, IoError};
use rustix::fs::{FlockOperation, flock};

use super::meta::Meta;
use crate::JournalError;
use crate::file::{Status, Tree, now};
use crate::log::{LogReader, LogWriter, Record};

pub(super) const LOG: &str = "log";
/// How long after the last record a process that was killed may still have been writing.
const UNFINISHED_CHANGE_NANOSECONDS: i64 = 2_000_000_000;

/// A journal.
#[derive(Debug, Clone)]
pub struct Journal {
    /// The description.
    pub meta: Meta,
    /// Where the workspace is now.
    pub workspace: AbsPath,
    pub(super) folder: AbsPath,
}

/// The journal of a running session.
pub struct LiveJournal {
    /// The journal.
    pub journal: Journal,
    /// The log. It stays locked for as long as any process has a copy of this descriptor.
    pub log: LogWriter,
}

impl LiveJournal {
    pub(super) fn create(folder: AbsPath, meta: Meta) -> io::Result<Self> {
        create_private(&folder)?;
        let log = File::options().append(true).create(true).mode(0o600).open(folder.join(LOG))?;
        log.lock()?;
        meta.write(&folder)?;
        let log = LogWriter::new(log, meta.marker);
        Ok(Self { journal: Journal { workspace: meta.workspace.clone(), meta, folder }, log })
    }

    /// Stores that the journal covers `folders` from now on.
    pub fn set_folders(&self, folders: Vec<AbsPath>) -> io::Result<()> {
        Meta { folders, ..self.journal.meta.clone() }.write(&self.journal.folder)
    }

    /// Records that none of the session's processes is left, and unlocks the log.
    pub fn end(&self) -> io::Result<()> {
        let appended = self.log.append(&[Record::End(now())]);
        flock(self.log.as_fd(), FlockOperation::Unlock)?;
        appended
    }
}

impl Journal {
    pub(super) fn open(folder: AbsPath) -> Result<Option<Self>, JournalError> {
        Ok(Meta::read(&folder)?.map(|meta| Self { workspace: meta.workspace.clone(), meta, folder }))
    }

    /// Finds the workspace at or above `folder`, in case it has been moved. Returns whether it is there.
    pub fn find_workspace_around(&mut self, folder: &AbsPath) -> bool {
        let tree = Tree::default();
        // Without a creation time, an unrelated folder could have the same inode number.
        let id = self.meta.workspace_id.filter(|id| id.born != 0);
        let is_workspace =
            |folder: &AbsPath| tree.status(folder).ok().flatten().is_some_and(|status| Some(status.id) == id);
        if let Some(found) = folder.self_and_ancestors().find(is_workspace) {
            self.workspace = found;
        }
        folder.is_within(&self.workspace)
    }

    /// Where the file that had `path` at launch is now.
    pub fn host_path(&self, path: &AbsPath) -> AbsPath {
        move_path(path, &self.meta.workspace, &self.workspace)
    }

    /// The path that the host's `path` had at launch.
    pub fn launch_path(&self, path: &AbsPath) -> AbsPath {
        move_path(path, &self.workspace, &self.meta.workspace)
    }

    /// Whether a session can still append to the log.
    pub fn is_live(&self) -> Result<bool, IoError> {
        is_locked(&self.open_log()?).context(format_args!("check whether {} is in use", self.folder))
    }

    /// Keeps other restores and removals out, until the returned file is dropped.
    pub(crate) fn lock(&self) -> Result<File, JournalError> {
        let lock = try_lock_folder(&self.folder).context(format_args!("lock {}", self.folder))?;
        lock.ok_or_else(|| JournalError::Busy(self.meta.session.clone()))
    }

    pub(crate) fn open_log(&self) -> Result<File, IoError> {
        File::open(self.folder.join(LOG)).context(format_args!("open the log in {}", self.folder))
    }

    /// Calls `visit` with each record from `offset` on. Returns whether part of the log is damaged.
    pub(crate) fn read(
        &self,
        offset: u64,
        mut visit: impl FnMut(u64, Record) -> Result<(), JournalError>,
    ) -> Result<bool, JournalError> {
        let operation = format!("read the log in {}", self.folder);
        let mut reader = LogReader::new(self.open_log()?, self.meta.marker, offset).context(&operation)?;
        while let Some((offset, record)) = reader.next_record().context(&operation)? {
            visit(offset, record)?;
        }
        Ok(reader.is_damaged)
    }

    /// The latest time at which a change can have ended that the log shows as unfinished.
    pub(crate) fn deadline(&self) -> Result<i64, IoError> {
        let log = Status::of(self.open_log()?).context(format_args!("inspect the log in {}", self.folder))?;
        Ok(if self.is_live()? {
            i64::MAX
        } else {
            log.modified.saturating_add(UNFINISHED_CHANGE_NANOSECONDS)
        })
    }

    /// Opens the log for appending.
    pub(crate) fn writer(&self) -> Result<LogWriter, IoError> {
        let log = File::options().append(true).open(self.folder.join(LOG));
        Ok(LogWriter::new(log.context(format_args!("open the log in {}", self.folder))?, self.meta.marker))
    }
}

fn move_path(path: &AbsPath, from: &AbsPath, to: &AbsPath) -> AbsPath {
    if from != to && path.is_within(from) { to.join(path.relative_to(from)) } else { path.clone() }
}

pub(super) fn is_locked(log: &File) -> io::Result<bool> {
    match log.try_lock_shared() {
        Ok(()) => log.unlock().map(|()| false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Returns `None` if another process has the lock.
pub(super) fn try_lock_folder(folder: &AbsPath) -> io::Result<Option<File>> {
    let folder = File::open(folder)?;
    match folder.try_lock() {
        Ok(()) => Ok(Some(folder)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
