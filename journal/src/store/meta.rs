//! A journal's description, which is written once.

use std::io::{self, ErrorKind};
use std::time::Duration;

use airlock_base::{AbsPath, Context};
use serde::{Deserialize, Serialize};

use crate::JournalError;
use crate::file::FileId;
use crate::log::Marker;

/// The version of the description and of the log.
const VERSION: u32 = 1;
const FILE_NAME: &str = "meta.json";

/// A journal's description.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Meta {
    /// The session's id.
    pub session: String,
    /// When the session started, in RFC 3339.
    pub started: String,
    /// The workspace's path at launch.
    pub workspace: AbsPath,
    /// Identifies the workspace's folder after it has been moved.
    pub workspace_id: Option<FileId>,
    /// The folders outside which nothing is restored.
    pub folders: Vec<AbsPath>,
    /// The git directories that were known at launch.
    pub git_dirs: Vec<AbsPath>,
    /// When the journal expires.
    pub retention: Retention,
    /// Starts each frame of the log.
    pub marker: Marker,
    /// Why nothing is recorded, if that is so.
    pub unavailable: Option<Unavailable>,
}

/// When a workspace's journals expire.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    /// How long a journal is kept after its last record.
    pub keep: Duration,
    /// The most bytes that all the journals of the workspace may take.
    pub max_size: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { keep: Duration::from_secs(14 * 24 * 60 * 60), max_size: 5 << 30 }
    }
}

/// Why a session's changes are not recorded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Unavailable {
    /// The policy has turned the journal off.
    #[error("its policy has `undo: false`; remove that to record the next session")]
    TurnedOff,
    /// The backend with this name cannot intercept changes on this machine.
    #[error(
        "its backend `{0}` has no write broker to record changes; `airlock doctor` shows what is missing"
    )]
    NoBroker(String),
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    meta: T,
}

#[derive(Deserialize)]
struct AnyFields {}

impl Meta {
    /// Returns `None` if `folder` has no description, which is written last and removed first.
    pub(super) fn read(folder: &AbsPath) -> Result<Option<Self>, JournalError> {
        let path = folder.join(FILE_NAME);
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result.context(format_args!("read {path}"))?,
        };
        match serde_json::from_slice::<Versioned<Self>>(&bytes) {
            Ok(Versioned { version: VERSION, meta }) => Ok(Some(meta)),
            Ok(_) => Err(JournalError::NewerVersion(path)),
            Err(error) => match serde_json::from_slice::<Versioned<AnyFields>>(&bytes) {
                Ok(Versioned { version, .. }) if version > VERSION => Err(JournalError::NewerVersion(path)),
                _ => Err(JournalError::Damaged(path, error)),
            },
        }
    }

    pub(super) fn write(&self, folder: &AbsPath) -> io::Result<()> {
        let temporary = folder.join("meta.new");
        std::fs::write(&temporary, serde_json::to_vec(&Versioned { version: VERSION, meta: self })?)?;
        std::fs::rename(temporary, folder.join(FILE_NAME))
    }

    pub(super) fn remove(folder: &AbsPath) -> io::Result<()> {
        match std::fs::remove_file(folder.join(FILE_NAME)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }
}
