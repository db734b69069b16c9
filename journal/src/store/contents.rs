//! Reads and compares the contents that snapshots refer to.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};

use airlock_base::git::exclude;
use airlock_base::{AbsPath, IoError};
use rustix::fs::OFlags;

use super::copies::Copies;
use super::journal::Journal;
use crate::file::{Kind, Status, Tree, copy_contents};
use crate::git::index;
use crate::log::{Content, Digest, LogReader, MAX_INLINE_SIZE, Record, Snapshot};

/// Gives access to the contents in a journal and on the host.
pub struct Contents<'a> {
    pub journal: &'a Journal,
    pub tree: Tree,
    log: File,
    copies: OnceCell<Copies>,
}

/// Contents that are ready to be read.
pub enum Source {
    Bytes(Vec<u8>),
    File(File),
}

impl Source {
    /// Gives the empty `file` these contents.
    pub fn write_to(&self, mut file: &File) -> io::Result<()> {
        match self {
            Self::Bytes(bytes) => file.write_all(bytes),
            Self::File(source) => copy_contents(source, file),
        }
    }
}

impl<'a> Contents<'a> {
    pub fn new(journal: &'a Journal) -> Result<Self, IoError> {
        Ok(Self { journal, tree: Tree::default(), log: journal.open_log()?, copies: OnceCell::new() })
    }

    /// What the host has at `path` now.
    pub fn on_host(&self, path: &AbsPath) -> io::Result<Option<Snapshot>> {
        let Some(status) = self.tree.status(path)? else { return Ok(None) };
        Ok(Some(match status.kind {
            Kind::File => Snapshot { content: Some(Content::OnHost(path.clone())), ..status.into() },
            _ => self.tree.at(path, |place| Snapshot::without_contents(place, status))?,
        }))
    }

    /// Returns `None` if the contents were not saved, or the host's file has just been removed.
    pub fn open(&self, snapshot: &Snapshot) -> io::Result<Option<Source>> {
        Ok(match &snapshot.content {
            None if snapshot.status.size == 0 => Some(Source::Bytes(Vec::new())),
            None => None,
            Some(Content::Inline(bytes)) => Some(Source::Bytes(bytes.clone())),
            Some(Content::InLog(offset)) => Some(Source::Bytes(self.read_inline(*offset)?)),
            Some(Content::Blob(name)) => self.journal.open_blob(*name, &snapshot.status)?.map(Source::File),
            Some(Content::OnHost(path)) => {
                match self.tree.at(path, |place| place.open(snapshot.status.id, OFlags::RDONLY)) {
                    Err(error) if error.kind() == ErrorKind::NotFound => None,
                    result => Some(Source::File(result?)),
                }
            }
        })
    }

    /// Whether [`Self::open`] would find the contents.
    pub fn has(&self, snapshot: &Snapshot) -> io::Result<bool> {
        match &snapshot.content {
            None | Some(Content::Blob(_)) => Ok(self.open(snapshot)?.is_some()),
            Some(_) => Ok(true),
        }
    }

    /// Returns `None` if the contents were not saved, or are longer than `limit`.
    pub fn read(&self, snapshot: &Snapshot, limit: u64) -> io::Result<Option<Vec<u8>>> {
        match self.open(snapshot)?.filter(|_| snapshot.status.size <= limit) {
            None => Ok(None),
            Some(Source::Bytes(bytes)) => Ok(Some(bytes)),
            Some(Source::File(file)) => {
                let mut bytes = Vec::new();
                file.take(limit).read_to_end(&mut bytes).map(|_| Some(bytes))
            }
        }
    }

    /// Whether two states of `path` are known to have the same type, mode and contents. A file with the same size and
    /// modification time as before counts as unchanged.
    pub fn is_unchanged(&self, path: &AbsPath, left: &Snapshot, right: &Snapshot) -> io::Result<bool> {
        if (left.status.kind, left.status.mode) != (right.status.kind, right.status.mode) {
            return Ok(false);
        }
        if left.status.kind == Kind::File && left.status.stamp() == right.status.stamp() {
            return Ok(true);
        }
        if left.status.kind == Kind::File
            && exclude::is_exclude_file(path)
            && let Some((left, right)) = self.digest_of_exclude(left)?.zip(self.digest_of_exclude(right)?)
        {
            return Ok(left == right);
        }
        self.has_same_bytes(path, left, right)?.map_or_else(|| self.is_copy(&left.status, &right.status), Ok)
    }

    /// Whether two files have the same stamp, or an undo has made one as a copy of the other.
    pub fn is_copy(&self, left: &Status, right: &Status) -> io::Result<bool> {
        if left.stamp() == right.stamp() || left.size != right.size {
            return Ok(left.stamp() == right.stamp());
        }
        let copies = match self.copies.get() {
            Some(copies) => copies,
            None => Copies::read(self.journal).map(|copies| self.copies.get_or_init(|| copies))?,
        };
        Ok(copies.are_alike(left.stamp(), right.stamp()))
    }

    /// The contents of one of git's own files. Anything but a saved regular file counts as empty.
    pub fn read_regular(&self, state: Option<&Snapshot>) -> io::Result<Vec<u8>> {
        let Some(file) = state.filter(|state| state.status.kind == Kind::File) else { return Ok(Vec::new()) };
        Ok(self.read(file, index::MAX_SIZE)?.unwrap_or_default())
    }

    /// Whether two states of `path` have the same type and contents. `None` if some contents are unknown.
    pub fn has_same_bytes(
        &self,
        path: &AbsPath,
        left: &Snapshot,
        right: &Snapshot,
    ) -> io::Result<Option<bool>> {
        match left.status.kind {
            kind if kind != right.status.kind => Ok(Some(false)),
            Kind::File if left.status.size != right.status.size && !Digest::ignores_size(path) => {
                Ok(Some(false))
            }
            Kind::File | Kind::Symlink => {
                let Some(left) = self.digest(left)? else { return Ok(None) };
                Ok(self.digest(right)?.map(|right| left == right))
            }
            _ => Ok(Some(true)),
        }
    }

    /// The digest of git's `info/exclude`, without the lines that Airlock adds while a session runs.
    fn digest_of_exclude(&self, snapshot: &Snapshot) -> io::Result<Option<Digest>> {
        match self.read(snapshot, MAX_INLINE_SIZE)? {
            Some(bytes) => Digest::of(&*exclude::split(&bytes).0).map(Some),
            None => self.digest(snapshot),
        }
    }

    fn digest(&self, snapshot: &Snapshot) -> io::Result<Option<Digest>> {
        if snapshot.digest.is_some() {
            return Ok(snapshot.digest);
        }
        match self.open(snapshot)? {
            None => Ok(None),
            Some(Source::Bytes(bytes)) => Digest::of(&*bytes).map(Some),
            Some(Source::File(file)) => Digest::of(file).map(Some),
        }
    }

    fn read_inline(&self, offset: u64) -> io::Result<Vec<u8>> {
        let snapshot = match LogReader::record_at(&self.log, self.journal.meta.marker, offset)? {
            Record::Before(_, _, snapshot) | Record::Saved(_, _, snapshot) => snapshot,
            Record::After(_, _, after) => after.map(|(snapshot, _)| snapshot),
            Record::Written { snapshot, .. } => Some(snapshot),
            _ => None,
        };
        match snapshot.and_then(|snapshot| snapshot.content) {
            Some(Content::Inline(bytes)) => Ok(bytes),
            _ => Err(ErrorKind::InvalidData.into()),
        }
    }
}
