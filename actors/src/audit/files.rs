//! A log's files in the state directory, for its writer and its readers.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The `v` of every record, and of the head.
pub const FORMAT_VERSION: u32 = 1;
/// How many older files are kept.
pub const OLDER_FILES: usize = 15;

/// One of the logs. Each has its own chain.
#[derive(Debug, Clone)]
pub struct Log(PathBuf);

impl Log {
    /// What sessions and the daemon did.
    pub fn audit(state_dir: &Path) -> Self {
        Self(state_dir.join("audit"))
    }

    /// What MCP clients asked for.
    pub fn mcp(state_dir: &Path) -> Self {
        Self(state_dir.join("mcp-audit"))
    }

    /// What was kept out of the roost's relay.
    pub fn policy(state_dir: &Path) -> Self {
        Self(state_dir.join("policy-audit"))
    }

    /// The file of this age: 0 is the one being written.
    pub fn path(&self, age: usize) -> PathBuf {
        self.0.with_extension(if age == 0 { "log".to_owned() } else { format!("log.{age}") })
    }

    /// The file of its [`Head`].
    pub fn head(&self) -> PathBuf {
        self.0.with_extension("head")
    }
}

/// One open file of the log.
pub struct Part {
    /// Its name when it was opened.
    pub path: PathBuf,
    /// The file.
    pub file: File,
    /// What tells it from the others under any name.
    pub inode: u64,
}

/// The log's files, oldest first. Rotation only moves a file to a greater age, so going that way misses none.
pub fn open_all(log: &Log) -> io::Result<Vec<Part>> {
    let mut parts: Vec<Part> = Vec::new();
    for path in (0..=OLDER_FILES).map(|age| log.path(age)) {
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            opened => opened?,
        };
        let found = file.metadata()?;
        if found.is_file() && parts.iter().all(|part| part.inode != found.ino()) {
            parts.insert(0, Part { path, file, inode: found.ino() });
        }
    }
    Ok(parts)
}

/// What the next record's `prev` is.
pub fn hash(line: &[u8]) -> String {
    hex::encode(Sha256::digest(line))
}

/// Where the log starts and ends. The chain alone would not show that records were cut from either end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// The format's version.
    pub v: u32,
    /// The oldest record that rotation has kept.
    pub first: u64,
    /// The newest record.
    pub seq: u64,
    /// Its hash.
    pub hash: Option<String>,
}

impl Head {
    /// `None` if it is missing, or was never written whole.
    pub fn read(log: &Log) -> io::Result<Option<Self>> {
        match std::fs::read(log.head()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => Ok(serde_json::from_slice(&read?).ok()),
        }
    }
}
