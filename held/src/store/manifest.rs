//! The stored list of a workspace's held changes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use airlock_base::AbsPath;
use airlock_sandbox::{Hold, HoldReason};
use serde::{Deserialize, Serialize};

const VERSION: u64 = 1;
/// How many digests of unaccepted contents are kept.
const MAX_UNACCEPTED: usize = 4096;

/// The name of a stored file in the store's folder.
pub type FileId = u64;

/// One held file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub hold: Hold,
    /// The ids of the sessions that have changed the file.
    pub sessions: BTreeSet<String>,
    /// What the host had when the version was made. `None` if the host had no such file.
    pub base: Option<FileId>,
    /// The session's version. `None` if the session has removed the file.
    pub version: Option<FileId>,
    /// Whether the host's file has been taken away, so that running sessions see it as removed.
    pub is_removed: bool,
    /// Whether the removed file has a held copy under another name, as after a move.
    pub was_moved: bool,
    /// Whether a session has opened the version, and may still write to it.
    pub was_opened: bool,
    /// Whether the host has changed a key of git's configuration that the version changes too.
    pub has_conflict: bool,
}

impl Entry {
    /// An entry that has no version yet.
    pub fn new(hold: Hold, base: Option<FileId>) -> Self {
        Self {
            hold,
            sessions: BTreeSet::new(),
            base,
            version: None,
            is_removed: false,
            was_moved: false,
            was_opened: false,
            has_conflict: false,
        }
    }

    /// The folder in which the held name of the file at `path` starts.
    pub fn base_folder(&self, path: &AbsPath) -> AbsPath {
        path.self_and_ancestors().take(self.hold.depth + 1).last().unwrap_or_else(|| path.clone())
    }

    /// Whether the entry exists only while sessions run, and is never reviewed.
    pub fn is_internal(&self) -> bool {
        matches!(self.hold.reason, HoldReason::GitLock | HoldReason::GitExclude)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Manifest {
    pub entries: BTreeMap<AbsPath, Entry>,
    /// The digests of contents that a session wrote and the user has not accepted, oldest first. They never pass
    /// unasked, even after a session has committed them.
    pub unaccepted: VecDeque<String>,
}

/// The part that every version of the format has.
#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    files: Vec<(StoredPath, Entry)>,
    unaccepted: VecDeque<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredPath {
    Text(String),
    Bytes(Vec<u8>),
}

impl Manifest {
    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        let damaged =
            |error| io::Error::other(format!("it is damaged ({error}); move it away to start afresh"));
        if serde_json::from_slice::<Versioned>(bytes).map_err(damaged)?.version != VERSION {
            return Err(io::Error::other("it is from a newer Airlock; upgrade Airlock"));
        }
        let Stored { files, unaccepted, .. } = serde_json::from_slice(bytes).map_err(damaged)?;
        let entries = files.into_iter().map(|(path, entry)| match path {
            StoredPath::Text(text) => (AbsPath::from_root(text), entry),
            StoredPath::Bytes(bytes) => (AbsPath::from_root(OsStr::from_bytes(&bytes)), entry),
        });
        Ok(Self { entries: entries.collect(), unaccepted })
    }

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let files = self.entries.iter().map(|(path, entry)| match path.to_str() {
            Some(text) => (StoredPath::Text(text.to_owned()), entry.clone()),
            None => (StoredPath::Bytes(path.as_os_str().as_bytes().to_vec()), entry.clone()),
        });
        Ok(serde_json::to_vec(&Stored {
            version: VERSION,
            files: files.collect(),
            unaccepted: self.unaccepted.clone(),
        })?)
    }

    pub fn file_ids(&self) -> BTreeSet<FileId> {
        self.entries.values().flat_map(|entry| [entry.base, entry.version]).flatten().collect()
    }

    pub fn mark_unaccepted(&mut self, digest: String) {
        if !self.unaccepted.contains(&digest) {
            self.unaccepted.push_back(digest);
            self.unaccepted.drain(..self.unaccepted.len().saturating_sub(MAX_UNACCEPTED));
        }
    }

    pub fn mark_accepted(&mut self, digest: &str) {
        self.unaccepted.retain(|other| other != digest);
    }
}
