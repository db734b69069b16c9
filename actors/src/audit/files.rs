//! The names of a log's files in the state directory, for the log's writer and its readers.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The format version, which is the field `v` of every record and of the head.
pub const FORMAT_VERSION: u32 = 1;
/// The size at which a log's file is rotated.
pub const MAX_FILE_SIZE: u64 = 16 << 20;
/// How many rotated files of a log are kept.
pub const MAX_ROTATED_FILES: usize = 15;

/// The location of one log. Each log has its own hash chain.
#[derive(Debug, Clone)]
pub struct Log(PathBuf);

impl Log {
    /// The log of what sessions and the daemon did.
    pub fn audit(state_dir: &Path) -> Self {
        Self(state_dir.join("audit"))
    }

    /// The log of MCP clients' calls.
    pub fn mcp(state_dir: &Path) -> Self {
        Self(state_dir.join("mcp-audit"))
    }

    /// The log of the channels that were refused before they reached the roost's relay.
    pub fn policy(state_dir: &Path) -> Self {
        Self(state_dir.join("policy-audit"))
    }

    /// The file that has been rotated `age` times. Age 0 is the file being written.
    pub fn path(&self, age: usize) -> PathBuf {
        self.0.with_extension(if age == 0 { "log".to_owned() } else { format!("log.{age}") })
    }

    /// The file that holds the log's [`Head`].
    pub fn head(&self) -> PathBuf {
        self.0.with_extension("head")
    }
}

/// One open file of the log.
pub struct OpenFile {
    /// The file's path when it was opened.
    pub path: PathBuf,
    /// The file.
    pub file: File,
    /// Identifies the file even after rotation has renamed it.
    pub inode: u64,
}

/// Opens the log's files, and returns them oldest first. They are opened newest first: rotation only increases a file's
/// age, so that order misses none.
pub fn open_all(log: &Log) -> io::Result<Vec<OpenFile>> {
    let mut files_by_age: Vec<OpenFile> = Vec::new();
    for path in (0..=MAX_ROTATED_FILES).map(|age| log.path(age)) {
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            opened => opened?,
        };
        let metadata = file.metadata()?;
        if metadata.is_file() && files_by_age.iter().all(|open_file| open_file.inode != metadata.ino()) {
            files_by_age.insert(0, OpenFile { path, file, inode: metadata.ino() });
        }
    }
    Ok(files_by_age)
}

/// The hash of a record's line, which is the `prev` of the next record.
pub fn hash(line: &[u8]) -> String {
    hex::encode(Sha256::digest(line))
}

/// The first and last record of a log. The hash chain alone would not reveal that records were removed from either end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// The version of the format.
    pub v: u32,
    /// The number of the oldest record that rotation has kept.
    pub first: u64,
    /// The number of the newest record.
    pub seq: u64,
    /// The hash of the newest record.
    pub hash: Option<String>,
}

impl Head {
    /// Reads the head. Returns `None` if its file is missing or incomplete.
    pub fn read(log: &Log) -> io::Result<Option<Self>> {
        match std::fs::read(log.head()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => Ok(serde_json::from_slice(&read?).ok()),
        }
    }
}
