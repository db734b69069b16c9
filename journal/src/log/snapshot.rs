//! A file's state at one moment: its attributes, and its contents if they are saved.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};

use airlock_base::AbsPath;
use airlock_base::git::exclude;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::file::{Kind, Place, Status};
use crate::git::index;

/// Contents up to this size are stored in the log, and larger ones in a file of their own.
pub const MAX_INLINE_SIZE: u64 = 128 << 10;

/// A file's state at one moment.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Snapshot {
    /// The attributes.
    pub status: Status,
    /// Where the contents of a regular file, or the target of a symlink, can be read.
    pub content: Option<Content>,
    /// Identifies the contents of a regular file.
    pub digest: Option<Digest>,
    /// Whether the entry was moved without a look at what it contains, so that it can only be moved back.
    pub is_opaque: bool,
}

/// Where contents can be read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Content {
    /// In the record itself.
    Inline(#[serde(with = "serde_bytes")] Vec<u8>),
    /// In a file of the journal.
    Blob(BlobName),
    /// In the record at this offset of the log. A reader puts this in the place of `Inline`, to save memory.
    #[serde(skip)]
    InLog(u64),
    /// In the host's file at this path.
    #[serde(skip)]
    OnHost(AbsPath),
}

/// The name of a file in which a journal stores large contents.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlobName(u64);

impl BlobName {
    /// A name that no blob has yet.
    pub fn random() -> io::Result<Self> {
        Ok(Self(u64::from_le_bytes(airlock_base::random()?)))
    }

    pub(crate) fn file_name(self) -> String {
        format!("{:016x}.blob", self.0)
    }
}

/// A SHA-256 digest that identifies a file's contents.
///
/// For git's index it covers only the staged files, because `git status` rewrites the rest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "serde_bytes")] [u8; 32]);

impl Digest {
    /// The digest of what `reader` yields.
    pub fn of(mut reader: impl Read) -> io::Result<Self> {
        let mut start = Vec::with_capacity(index::SIGNATURE.len());
        reader.by_ref().take(index::SIGNATURE.len() as u64).read_to_end(&mut start)?;
        if start == index::SIGNATURE {
            reader.by_ref().take(index::MAX_SIZE).read_to_end(&mut start)?;
        }
        let entries = index::entries(&start);
        let mut hasher = Sha256::new_with_prefix([u8::from(entries.is_some())]);
        match entries {
            None => hasher.update(&start),
            Some(entries) => {
                let parts = entries.iter().flat_map(|entry| [entry.mode, entry.object, entry.flags_and_path]);
                parts.for_each(|part| hasher.update(part));
            }
        }
        let mut buffer = [0; 16 << 10];
        loop {
            match reader.read(&mut buffer)? {
                0 => return Ok(Self(hasher.finalize().into())),
                length => hasher.update(&buffer[..length]),
            }
        }
    }

    /// Whether two files at `path` can have the same digest although their sizes differ.
    pub fn ignores_size(path: &AbsPath) -> bool {
        path.file_name() == Some(OsStr::new("index"))
    }
}

impl From<Status> for Snapshot {
    fn from(status: Status) -> Self {
        Self { status, content: None, digest: None, is_opaque: false }
    }
}

impl Snapshot {
    /// The entry at `place`, without the contents of a regular file.
    pub fn without_contents(place: Place<'_>, status: Status) -> io::Result<Self> {
        let target = (status.kind == Kind::Symlink).then(|| place.read_link()).transpose()?;
        Ok(Self { content: target.map(Content::Inline), ..status.into() })
    }

    /// The entry at `place`. If it is a large file, `save_blob` is given the open file, and may decline to save it.
    pub fn with_contents(
        place: Place<'_>,
        status: Status,
        save_blob: impl FnOnce(&File) -> io::Result<Option<BlobName>>,
    ) -> io::Result<Self> {
        if status.kind != Kind::File {
            return Self::without_contents(place, status);
        }
        if status.size == 0 {
            return Ok(Self { content: Some(Content::Inline(Vec::new())), ..status.into() });
        }
        let file = place.open(status.id, OFlags::RDONLY)?;
        let content = match Self::read_inline(&file, &status)? {
            Some(bytes) => Some(Content::Inline(bytes)),
            None => save_blob(&file)?.map(Content::Blob),
        };
        Ok(Self { content, ..status.into() })
    }

    /// If `path` is git's `info/exclude`, leaves out the lines that Airlock adds while a session runs.
    pub fn without_exclude_block(mut self, path: &AbsPath) -> Self {
        if let (Some(Content::Inline(bytes)), Kind::File) = (&mut self.content, self.status.kind)
            && exclude::is_exclude_file(path)
        {
            (*bytes, _) = exclude::split(bytes);
            (self.status.size, self.digest) = (bytes.len() as u64, None);
        }
        self
    }

    /// The contents of the newly opened `file`, unless they are too large for a record.
    pub fn read_inline(file: &File, status: &Status) -> io::Result<Option<Vec<u8>>> {
        if status.size > MAX_INLINE_SIZE {
            return Ok(None);
        }
        let mut bytes = Vec::with_capacity(status.size as usize);
        file.take(status.size).read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }
}
