//! A stand-in on disk. It holds all that is needed to save it, so that the next daemon can do so.
//!
//! `stand-ins/SESSION.DIGEST` in the state directory, where `DIGEST` is of the host's folder, holds `files` (what the
//! session sees), `base` (the versions that changes are compared with) and `record`. Whoever uses it holds its `flock`.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;

use airlock_base::AbsPath;
use airlock_policy::spec::StateSpec;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::entries::Given;
use super::files;

const STAND_INS: &str = "stand-ins";
const VERSION: u32 = 1;
const DIGEST_DIGITS: usize = 16;

/// A stored format, in MessagePack.
#[derive(Serialize, Deserialize)]
pub struct Record {
    v: u32,
    pub spec: StateSpec,
    pub given: Given,
}

#[derive(Clone)]
pub struct Place {
    pub state_dir: AbsPath,
    pub session: String,
    digest: String,
}

impl Place {
    pub fn new(state_dir: &AbsPath, session: &str, folder: &AbsPath) -> Self {
        let digest = hex::encode(Sha256::digest(folder.as_os_str().as_bytes()))[..DIGEST_DIGITS].to_owned();
        Self { state_dir: state_dir.clone(), session: session.to_owned(), digest }
    }

    /// The stand-ins of all sessions, live or not.
    pub fn all(state_dir: &AbsPath) -> io::Result<Vec<Self>> {
        let listing = match fs::read_dir(state_dir.join(STAND_INS)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing?,
        };
        let named = |name: &str| {
            let (session, digest) =
                name.rsplit_once('.').filter(|(_, digest)| digest.len() == DIGEST_DIGITS)?;
            Some(Self {
                state_dir: state_dir.clone(),
                session: session.to_owned(),
                digest: digest.to_owned(),
            })
        };
        listing
            .map(|entry| Ok(entry?.file_name().to_str().and_then(named)))
            .filter_map(Result::transpose)
            .collect()
    }

    pub fn is_for_same_folder(&self, other: &Self) -> bool {
        self.digest == other.digest
    }

    pub fn name(&self) -> String {
        format!("{}.{}", self.session, self.digest)
    }

    pub fn root(&self) -> AbsPath {
        self.state_dir.join(STAND_INS).join(self.name())
    }

    pub fn files(&self) -> AbsPath {
        self.root().join("files")
    }

    pub fn base(&self, name: &str) -> AbsPath {
        self.root().join("base").join(name)
    }

    /// Makes the folders, and claims them.
    pub fn create(&self) -> io::Result<File> {
        [self.files(), self.base("")]
            .iter()
            .try_for_each(|folder| airlock_base::folder::create_private(folder))?;
        self.claim()?.ok_or_else(|| io::Error::other("another session has it"))
    }

    /// False once someone has begun to remove the stand-in.
    pub fn is_whole(&self) -> bool {
        [self.record(), self.files(), self.base("")].iter().all(|part| part.exists())
    }

    /// `None` if a live session has the stand-in, or if it is gone.
    pub fn claim(&self) -> io::Result<Option<File>> {
        let root = match File::open(self.root()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        match root.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            locked => Ok(locked.map(|()| Some(root))?),
        }
    }

    pub fn write_record(&self, spec: StateSpec, given: Given) -> io::Result<Record> {
        let record = Record { v: VERSION, spec, given };
        files::write_own(&self.record(), &rmp_serde::to_vec_named(&record).map_err(io::Error::other)?)?;
        Ok(record)
    }

    /// `None` if no session ever had the stand-in, or if it has been saved.
    pub fn read_record(&self) -> io::Result<Option<Record>> {
        let Some(file) = files::read(&self.record())? else { return Ok(None) };
        match rmp_serde::from_slice(&file.bytes) {
            Ok(record @ Record { v: VERSION, .. }) => Ok(Some(record)),
            _ => Err(io::Error::new(ErrorKind::InvalidData, "its record is damaged or from a newer Airlock")),
        }
    }

    /// The record goes first: in a half-removed stand-in, missing files would count as the session's removals.
    pub fn remove(&self) -> io::Result<()> {
        self.remove_record().map(|()| airlock_base::folder::remove(&self.root()))
    }

    pub fn remove_record(&self) -> io::Result<()> {
        files::remove_own(&self.record())
    }

    fn record(&self) -> AbsPath {
        self.root().join("record")
    }
}
