//! The state directory: its location, its permissions, its locks and the path of its daemon's socket.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rustix::process::geteuid;
use sha2::{Digest, Sha256};

use crate::folder::create_private;
use crate::paths::{current_dir, real_path};
use crate::{AbsPath, Context, IoError};

/// The longest socket path that every supported system accepts.
const MAX_SOCKET_PATH_LEN: usize = 103;

/// Why the state directory cannot be found or used.
#[derive(Debug, thiserror::Error)]
pub enum StateDirError {
    /// A system call failed.
    #[error(transparent)]
    Io(#[from] IoError),
    /// `$HOME` is unset or relative.
    #[error("HOME is not set to an absolute path; set it to your home folder")]
    NoHome,
    /// The path exists, but is not a folder.
    #[error("{0} is not a folder; remove it, or set AIRLOCK_DIR to a short path of your own")]
    NotAFolder(AbsPath),
    /// Another user owns the folder.
    #[error("{0} belongs to another user; remove it, or set AIRLOCK_DIR to a short path of your own")]
    ForeignOwner(AbsPath),
    /// The folder's mode gives other users too much access.
    #[error("{0} is open to other users; check what it holds, then run `chmod 700 {0}`")]
    OpenToOthers(AbsPath),
}

/// Returns `$HOME` of this process, with its symlinks unresolved.
pub fn home() -> Result<AbsPath, StateDirError> {
    std::env::var_os("HOME").and_then(AbsPath::new).ok_or(StateDirError::NoHome)
}

/// Returns the folder for the sockets of state directories whose paths are too long for a socket address.
pub fn short_socket_folder() -> AbsPath {
    AbsPath::from_root(format!("/tmp/wt-{}", geteuid().as_raw()))
}

/// Derives a file name from a path or any other text: its SHA-256 digest, in hex.
pub fn digest_name(text: &(impl AsRef<Path> + ?Sized)) -> String {
    hex::encode(Sha256::digest(text.as_ref().as_os_str().as_bytes()))
}

/// Replaces a file atomically, with mode 0600. Missing ancestors are created with mode 0700.
pub fn write_private(path: &AbsPath, content: &[u8]) -> Result<(), IoError> {
    write_atomically(path, content).context(format_args!("write {path}"))
}

fn write_atomically(path: &AbsPath, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
    create_private(&folder)?;
    let mut temp_file = tempfile::NamedTempFile::new_in(&folder)?;
    temp_file.write_all(content)?;
    temp_file.as_file().sync_all()?;
    temp_file.persist(path).map_err(|failure| failure.error)?;
    Ok(())
}

/// The location of a state directory. The directory need not exist yet.
#[derive(Debug, Clone)]
pub struct StateDir {
    /// The directory's path, with its symlinks resolved.
    pub path: AbsPath,
    /// The path as the user gave it. A sandbox must not be able to replace the symlinks in this path.
    pub unresolved_path: AbsPath,
}

impl StateDir {
    /// Finds the state directory: `$AIRLOCK_DIR`, else `$WINGTHING_DIR`, else `~/.airlock`. An empty variable is
    /// ignored, and a relative path is relative to the current directory.
    pub fn locate() -> Result<Self, StateDirError> {
        let configured = ["AIRLOCK_DIR", "WINGTHING_DIR"]
            .into_iter()
            .filter_map(std::env::var_os)
            .find(|path| !path.is_empty());
        let path = match configured {
            Some(path) if Path::new(&path).is_absolute() => AbsPath::from_root(path),
            Some(path) => current_dir()?.join(path),
            None => home()?.join(".airlock"),
        };
        Self::at(path)
    }

    /// Returns the state directory at `unresolved_path`.
    pub fn at(unresolved_path: AbsPath) -> Result<Self, StateDirError> {
        Ok(Self { path: real_path(&unresolved_path)?, unresolved_path })
    }

    /// Returns the path of the daemon's control socket. It is computed, and never read from the file
    /// `control.socket-path`, which could be out of date or wrong.
    pub fn socket(&self) -> AbsPath {
        let in_directory = self.path.join("control.sock");
        if in_directory.as_os_str().len() <= MAX_SOCKET_PATH_LEN {
            return in_directory;
        }
        short_socket_folder().join(digest_name(&self.path) + ".sock")
    }

    /// Returns the folder that contains the home folders of a shared wing's members. It is a sibling of the state
    /// directory, because no sandbox may see anything inside the state directory.
    pub fn members_dir(&self) -> AbsPath {
        let mut path = self.path.as_os_str().to_owned();
        path.push("-members");
        AbsPath::from_root(path)
    }

    /// Creates the directory and the socket's folder if they are missing, and then runs [`Self::check`].
    pub fn prepare(&self) -> Result<(), StateDirError> {
        for folder in self.folders() {
            create_private(&folder).context(format_args!("create {folder}"))?;
        }
        self.check()
    }

    /// Fails if another user could have created files in the directory or in the socket's folder. Otherwise sets the
    /// mode of both to 0700. A folder that does not exist is skipped.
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
                    .context(format_args!("set the mode of {path} to 700"))?;
            }
        }
        Ok(())
    }

    /// Returns the directory, and the socket's folder if that is a different folder.
    fn folders(&self) -> impl Iterator<Item = AbsPath> {
        let socket_folder = self.socket().parent().filter(|folder| *folder != self.path);
        std::iter::once(self.path.clone()).chain(socket_folder)
    }

    /// Waits for the exclusive lock on the directory's settings and keys. Dropping the returned file releases the lock.
    pub fn lock_config(&self) -> Result<File, StateDirError> {
        self.prepare()?;
        let lock_file = self.open("config.lock")?;
        lock_file.lock().context(format_args!("wait for another change in {}", self.path))?;
        Ok(lock_file)
    }

    /// Opens one of the directory's files for appending, creating it with mode 0600.
    pub fn open(&self, name: &str) -> Result<File, IoError> {
        let path = self.path.join(name);
        File::options().append(true).create(true).mode(0o600).open(&path).context(format_args!("open {path}"))
    }

    /// Reads a number that a test has put in the file `name`, to simulate an older kernel or a long uptime.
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
