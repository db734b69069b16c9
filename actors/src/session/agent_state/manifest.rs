//! The layout of a stand-in on disk. Everything that is needed to save a stand-in is on disk, so the next daemon can
//! save the stand-ins of a daemon that was killed.
//!
//! A stand-in is the folder `stand-ins/SESSION.DIGEST` in the state directory, where `DIGEST` is a hash of the path of
//! the host's folder. It contains `files` (what the session sees), `base` (the versions with which changes are
//! compared) and `record` (the [`StandInManifest`]). The process that uses a stand-in holds an `flock` on the folder.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;

use airlock_base::AbsPath;
use airlock_policy::spec::StateSpec;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::files;

const STAND_INS_FOLDER: &str = "stand-ins";
const VERSION: u32 = 1;
const DIGEST_DIGITS: usize = 16;

/// The SHA-256 digests of a file's versions when the session started. `None` means that the file was absent.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Digests {
    /// The digest of the session's copy.
    #[serde(rename = "given")]
    pub seeded: Option<String>,
    /// The digest of the file to which the copy is saved.
    pub target: Option<String>,
}

/// The files that a session started with, by their paths in the stand-in. A log has no digests.
pub type SeededDigests = BTreeMap<OsString, Digests>;

/// What is needed to save a stand-in. This is a stored format, in MessagePack.
#[derive(Serialize, Deserialize)]
pub struct StandInManifest {
    v: u32,
    pub spec: StateSpec,
    #[serde(rename = "given")]
    pub seeded: SeededDigests,
}

/// The paths of one stand-in.
#[derive(Clone)]
pub struct StandInPaths {
    pub state_dir: AbsPath,
    pub session: String,
    digest: String,
}

impl StandInPaths {
    pub fn new(state_dir: &AbsPath, session: &str, folder: &AbsPath) -> Self {
        let digest = hex::encode(Sha256::digest(folder.as_os_str().as_bytes()))[..DIGEST_DIGITS].to_owned();
        Self { state_dir: state_dir.clone(), session: session.to_owned(), digest }
    }

    /// The stand-ins of all sessions, live or not.
    pub fn all(state_dir: &AbsPath) -> io::Result<Vec<Self>> {
        let listing = match fs::read_dir(state_dir.join(STAND_INS_FOLDER)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing?,
        };
        let parse_name = |name: &str| {
            let (session, digest) =
                name.rsplit_once('.').filter(|(_, digest)| digest.len() == DIGEST_DIGITS)?;
            Some(Self {
                state_dir: state_dir.clone(),
                session: session.to_owned(),
                digest: digest.to_owned(),
            })
        };
        let mut locations = Vec::new();
        for entry in listing {
            locations.extend(entry?.file_name().to_str().and_then(parse_name));
        }
        Ok(locations)
    }

    pub fn is_for_same_folder(&self, other: &Self) -> bool {
        self.digest == other.digest
    }

    pub fn name(&self) -> String {
        format!("{}.{}", self.session, self.digest)
    }

    pub fn root(&self) -> AbsPath {
        self.state_dir.join(STAND_INS_FOLDER).join(self.name())
    }

    pub fn files(&self) -> AbsPath {
        self.root().join("files")
    }

    pub fn base(&self, name: &str) -> AbsPath {
        self.root().join("base").join(name)
    }

    /// Creates the folders, and locks the stand-in.
    pub fn create(&self) -> io::Result<File> {
        airlock_base::folder::create_private(&self.files())?;
        airlock_base::folder::create_private(&self.base(""))?;
        self.try_lock()?.ok_or_else(|| io::Error::other("another session is using it"))
    }

    /// Whether every part of the stand-in still exists.
    pub fn is_intact(&self) -> bool {
        [self.manifest(), self.files(), self.base("")].iter().all(|part| part.exists())
    }

    /// Locks the stand-in. Returns `None` if a live session uses it, or if it no longer exists.
    pub fn try_lock(&self) -> io::Result<Option<File>> {
        let root = match File::open(self.root()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        match root.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            locked => Ok(locked.map(|()| Some(root))?),
        }
    }

    pub fn write_manifest(&self, spec: StateSpec, seeded: SeededDigests) -> io::Result<StandInManifest> {
        let manifest = StandInManifest { v: VERSION, spec, seeded };
        files::write_private(
            &self.manifest(),
            &rmp_serde::to_vec_named(&manifest).map_err(io::Error::other)?,
        )?;
        Ok(manifest)
    }

    /// Returns `None` if the stand-in was never completed, or has already been saved.
    pub fn read_manifest(&self) -> io::Result<Option<StandInManifest>> {
        let Some(file) = files::read(&self.manifest())? else { return Ok(None) };
        match rmp_serde::from_slice(&file.bytes) {
            Ok(manifest @ StandInManifest { v: VERSION, .. }) => Ok(Some(manifest)),
            _ => Err(io::Error::new(
                ErrorKind::InvalidData,
                "its `record` file is damaged or from a newer Airlock",
            )),
        }
    }

    /// Removes the stand-in. The manifest is removed first, because a recovery of a partly removed stand-in would treat
    /// the missing files as files that the session deleted.
    pub fn remove(&self) -> io::Result<()> {
        self.remove_manifest()?;
        airlock_base::folder::remove(&self.root());
        Ok(())
    }

    pub fn remove_manifest(&self) -> io::Result<()> {
        files::remove_private(&self.manifest())
    }

    fn manifest(&self) -> AbsPath {
        self.root().join("record")
    }
}
