//! The state directory, and where its daemon's socket is.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use airlock_actors::create_private;
use airlock_sandbox::{AbsPath, resolve};
use rustix::process::geteuid;
use sha2::{Digest, Sha256};

use crate::{Context, Error};

/// The longest socket path that every supported system takes.
const LONGEST_SOCKET_PATH: usize = 103;

/// The launcher's `$HOME`, as it is spelled.
pub fn home() -> Result<AbsPath, Error> {
    std::env::var_os("HOME").and_then(AbsPath::new).ok_or(Error::NoHome)
}

/// The current directory, which the kernel gives without symlinks.
pub fn current_dir() -> Result<AbsPath, Error> {
    std::env::current_dir().map(AbsPath::at).context("find the current directory")
}

/// `path` without symlinks, whether or not it exists.
pub fn real_path(path: &AbsPath) -> Result<AbsPath, Error> {
    Ok(resolve(path).context(format_args!("look up {path}"))?.target)
}

/// Where sockets go whose state directory has too long a path.
pub fn short_socket_folder() -> AbsPath {
    AbsPath::at(format!("/tmp/wt-{}", geteuid().as_raw()))
}

/// A file's name that stands for a path, or any other text.
pub fn name_for(text: &(impl AsRef<Path> + ?Sized)) -> String {
    hex::encode(Sha256::digest(text.as_ref().as_os_str().as_bytes()))
}

/// Writes a file in one step and for the user alone.
pub fn write_private(path: &AbsPath, content: &[u8]) -> Result<(), Error> {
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
    pub spelled: AbsPath,
}

impl StateDir {
    pub fn locate() -> Result<Self, Error> {
        let set = ["AIRLOCK_DIR", "WINGTHING_DIR"]
            .into_iter()
            .filter_map(std::env::var_os)
            .find(|path| !path.is_empty());
        Self::at(match set {
            Some(path) => AbsPath::new(&path).map_or_else(|| current_dir().map(|cwd| cwd.join(path)), Ok)?,
            None => home()?.join(".airlock"),
        })
    }

    pub fn at(spelled: AbsPath) -> Result<Self, Error> {
        Ok(Self { path: real_path(&spelled)?, spelled })
    }

    /// Derived, never read from `control.socket-path`: a file can be wrong.
    pub fn socket(&self) -> AbsPath {
        let inside = self.path.join("control.sock");
        if inside.as_os_str().len() <= LONGEST_SOCKET_PATH {
            return inside;
        }
        short_socket_folder().join(name_for(&self.path) + ".sock")
    }

    /// Where the members of a shared wing have their home folders. It is beside the directory, of which no sandbox sees any part.
    pub fn members(&self) -> AbsPath {
        let mut path = self.path.as_os_str().to_owned();
        path.push("-members");
        AbsPath::at(path)
    }

    /// Creates the directory and the socket's folder, or checks those that exist.
    pub fn prepare(&self) -> Result<(), Error> {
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
    pub fn check(&self) -> Result<(), Error> {
        for path in self.folders() {
            let Ok(found) = fs::symlink_metadata(&path) else { continue };
            let elsewhere = || "remove it, or set AIRLOCK_DIR to a short path of your own".to_owned();
            let (fault, fix) = if !found.is_dir() {
                ("is not a folder", elsewhere())
            } else if found.uid() != geteuid().as_raw() {
                ("belongs to another user", elsewhere())
            } else if found.mode() & 0o002 != 0 || (found.mode() & 0o077 != 0 && path != self.path) {
                ("is open to other users", format!("check what it holds, then run `chmod 700 {path}`"))
            } else {
                // A plain `mkdir` leaves a folder readable to others.
                if found.mode() & 0o777 != 0o700 {
                    fs::set_permissions(&path, Permissions::from_mode(0o700))
                        .context(format_args!("close {path}"))?;
                }
                continue;
            };
            return Err(Error::UnsafeFolder { path, fault, fix });
        }
        Ok(())
    }

    fn folders(&self) -> impl Iterator<Item = AbsPath> {
        [self.path.clone()].into_iter().chain(self.socket().parent().filter(|folder| *folder != self.path))
    }

    /// Waits until nobody else changes the directory's settings or keys. That holds until the file is dropped.
    pub fn take_turn(&self) -> Result<File, Error> {
        self.prepare()?;
        let turn = self.open("config.lock")?;
        turn.lock().context(format_args!("wait for another change in {}", self.path))?;
        Ok(turn)
    }

    /// Opens one of the directory's files for appending, creating it with mode 0600.
    pub fn open(&self, name: &str) -> Result<File, Error> {
        let path = self.path.join(name);
        File::options().append(true).create(true).mode(0o600).open(&path).context(format_args!("open {path}"))
    }
}
