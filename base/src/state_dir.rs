//! The state directory, and where its daemon's socket is.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rustix::process::geteuid;
use sha2::{Digest, Sha256};

use crate::folder::create_private;
use crate::paths::{current_dir, real_path};
use crate::{AbsPath, Context, IoError};

/// The longest socket path that every supported system takes.
const LONGEST_SOCKET_PATH: usize = 103;

/// Why the state directory cannot be found or used.
#[derive(Debug, thiserror::Error)]
pub enum StateDirError {
    /// A system call failed.
    #[error(transparent)]
    Io(#[from] IoError),
    /// `$HOME` is unset or relative.
    #[error("HOME is not set to an absolute path; set it to your home folder")]
    NoHome,
    /// Something other than a folder has the path.
    #[error("{0} is not a folder; remove it, or set AIRLOCK_DIR to a short path of your own")]
    NotAFolder(AbsPath),
    /// Another user owns the folder.
    #[error("{0} belongs to another user; remove it, or set AIRLOCK_DIR to a short path of your own")]
    ForeignOwner(AbsPath),
    /// The folder's mode gives other users too much access.
    #[error("{0} is open to other users; check what it holds, then run `chmod 700 {0}`")]
    OpenToOthers(AbsPath),
}

/// `$HOME` of this process, with its symlinks unresolved.
pub fn home() -> Result<AbsPath, StateDirError> {
    std::env::var_os("HOME").and_then(AbsPath::new).ok_or(StateDirError::NoHome)
}

/// Where sockets go whose state directory has too long a path.
pub fn short_socket_folder() -> AbsPath {
    AbsPath::from_root(format!("/tmp/wt-{}", geteuid().as_raw()))
}

/// A file's name that stands for a path, or any other text.
pub fn digest_name(text: &(impl AsRef<Path> + ?Sized)) -> String {
    hex::encode(Sha256::digest(text.as_ref().as_os_str().as_bytes()))
}

/// Writes a file in one step and for the user alone.
pub fn write_private(path: &AbsPath, content: &[u8]) -> Result<(), IoError> {
    let write = || {
        let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
        create_private(&folder)?;
        let mut staged = tempfile::NamedTempFile::new_in(&folder)?;
        staged.write_all(content)?;
        staged.as_file().sync_all()?;
        staged.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().context(format_args!("write {path}"))
}

/// A state directory by its one true name. It need not exist yet.
#[derive(Debug, Clone)]
pub struct StateDir {
    pub path: AbsPath,
    /// The name it was given by, whose symlinks a sandbox must not replace.
    pub unresolved_path: AbsPath,
}

impl StateDir {
    pub fn locate() -> Result<Self, StateDirError> {
        let set = ["AIRLOCK_DIR", "WINGTHING_DIR"]
            .into_iter()
            .filter_map(std::env::var_os)
            .find(|path| !path.is_empty());
        Self::at(match set {
            Some(path) => AbsPath::new(&path).map_or_else(|| current_dir().map(|cwd| cwd.join(path)), Ok)?,
            None => home()?.join(".airlock"),
        })
    }

    pub fn at(unresolved_path: AbsPath) -> Result<Self, StateDirError> {
        Ok(Self { path: real_path(&unresolved_path)?, unresolved_path })
    }

    /// Derived, never read from `control.socket-path`: a file can be wrong.
    pub fn socket(&self) -> AbsPath {
        let inside = self.path.join("control.sock");
        if inside.as_os_str().len() <= LONGEST_SOCKET_PATH {
            return inside;
        }
        short_socket_folder().join(digest_name(&self.path) + ".sock")
    }

    /// Where the members of a shared wing have their home folders. It is beside the directory, of which no sandbox sees any part.
    pub fn members_dir(&self) -> AbsPath {
        let mut path = self.path.as_os_str().to_owned();
        path.push("-members");
        AbsPath::from_root(path)
    }

    /// Creates the directory and the socket's folder, or checks those that exist.
    pub fn prepare(&self) -> Result<(), StateDirError> {
        for folder in self.folders() {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&folder)
                .context(format_args!("create {folder}"))?;
        }
        self.check()
    }

    /// Refuses a folder in which another user could have planted anything.
    pub fn check(&self) -> Result<(), StateDirError> {
        for path in self.folders() {
            let Ok(metadata) = fs::symlink_metadata(&path) else { continue };
            if !metadata.is_dir() {
                return Err(StateDirError::NotAFolder(path));
            }
            if metadata.uid() != geteuid().as_raw() {
                return Err(StateDirError::ForeignOwner(path));
            }
            // A user may have made the state directory with a plain `mkdir`, which leaves it readable to others.
            let forbidden_bits = if path == self.path { 0o002 } else { 0o077 };
            if metadata.mode() & forbidden_bits != 0 {
                return Err(StateDirError::OpenToOthers(path));
            }
            if metadata.mode() & 0o777 != 0o700 {
                fs::set_permissions(&path, Permissions::from_mode(0o700))
                    .context(format_args!("close {path}"))?;
            }
        }
        Ok(())
    }

    fn folders(&self) -> impl Iterator<Item = AbsPath> {
        [self.path.clone()].into_iter().chain(self.socket().parent().filter(|folder| *folder != self.path))
    }

    /// Waits until nobody else changes the directory's settings or keys. That holds until the file is dropped.
    pub fn lock_config(&self) -> Result<File, StateDirError> {
        self.prepare()?;
        let turn = self.open("config.lock")?;
        turn.lock().context(format_args!("wait for another change in {}", self.path))?;
        Ok(turn)
    }

    /// Opens one of the directory's files for appending, creating it with mode 0600.
    pub fn open(&self, name: &str) -> Result<File, IoError> {
        let path = self.path.join(name);
        File::options().append(true).create(true).mode(0o600).open(&path).context(format_args!("open {path}"))
    }
}

impl StateDir {
    /// Reads a number that a test has put in the file `name`, to get the behaviour of an older kernel or of a long life.
    /// Only test builds have the feature `faults`; other builds always return `None`.
    pub fn test_override(&self, name: &str) -> Option<u32> {
        if !cfg!(feature = "faults") {
            return None;
        }
        fs::read_to_string(self.path.join(name)).ok()?.parse().ok()
    }

    /// The newest version of Landlock that a sandbox may use. Only tests lower it.
    pub fn newest_landlock(&self) -> u32 {
        self.test_override("test-landlock-version").unwrap_or(u32::MAX)
    }
}
