//! An agent's own locks. An agent takes a lock by creating a folder such as `.oauth_refresh.lock`, keeps updating the
//! folder's modification time, and removes a lock whose time is old.
//!
//! The sandbox's broker forwards a session's `mkdir` and `rmdir` of such a name to the daemon, which performs the call
//! in the host's folder. The stand-in mirrors the lock as a folder with the same name and time, so the agent's own rule
//! for stale locks still works.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant, SystemTime};

use airlock_base::AbsPath;
use rustix::io::Errno;

use super::files::{self, ignore_not_found};

/// How many locks one session can hold or wait for.
const MAX_LOCKS: usize = 16;
/// The age at which agents consider a file's lock stale. Airlock also waits this long for a lock.
const STALE_AGE: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// The locks of one session in one state folder.
pub struct Locks {
    host: AbsPath,
    stand_in: AbsPath,
    /// Each lock that the stand-in mirrors. If the session holds the lock, the value is the open folder on the host.
    mirrored: BTreeMap<OsString, Option<File>>,
}

impl Locks {
    pub fn new(host: AbsPath, stand_in: AbsPath) -> Self {
        Self { host, stand_in, mirrored: BTreeMap::new() }
    }

    /// Does what the session's `mkdir` would do on the host.
    pub fn take(&mut self, name: &OsStr) -> io::Result<()> {
        self.refresh()?;
        if self.mirrored.len() >= MAX_LOCKS && !self.mirrored.contains_key(name) {
            return Err(Errno::MLINK.into());
        }
        let (host, mirror_path) = (self.host.join(name), self.stand_in.join(name));
        if let Err(error) = fs::create_dir(&host) {
            if host.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                self.mirrored.entry(name.to_owned()).or_default();
                self.refresh()?;
            }
            return Err(error);
        }
        let held =
            files::open_folder(&host).and_then(|held| mirror(&mirror_path, SystemTime::now()).map(|()| held));
        let held = held.or_else(|error| fs::remove_dir(&host).and(Err(error)))?;
        self.mirrored.insert(name.to_owned(), Some(held));
        Ok(())
    }

    /// Does what the session's `rmdir` would do on the host.
    pub fn release(&mut self, name: &OsStr) -> io::Result<()> {
        ignore_not_found(fs::remove_dir(self.stand_in.join(name)))?;
        // The session judges whether a lock is stale by the lock's mirror, so the session may remove only a lock that
        // has a mirror.
        self.mirrored.remove(name).ok_or(Errno::NOENT)?;
        fs::remove_dir(self.host.join(name))
    }

    /// Copies the times of the session's locks to the host, and the times of the other locks to the stand-in.
    pub fn refresh(&mut self) -> io::Result<()> {
        for name in Vec::from_iter(self.mirrored.keys().cloned()) {
            let (host, mirror_path) = (self.host.join(&name), self.stand_in.join(&name));
            let Ok(metadata) = host.symlink_metadata() else {
                self.mirrored.remove(&name);
                ignore_not_found(fs::remove_dir(mirror_path))?;
                continue;
            };
            let held = self.mirrored.entry(name).or_default();
            // Another program may have removed the lock as stale, and taken it.
            held.take_if(|held| !is_same(held, &host));
            match (held, mirror_path.symlink_metadata()) {
                (Some(held), Ok(mirror_metadata)) => {
                    held.set_modified(mirror_metadata.modified()?.min(SystemTime::now()))?
                }
                (Some(_), Err(_)) => {}
                (None, _) => mirror(&mirror_path, metadata.modified()?)?,
            }
        }
        Ok(())
    }

    /// Releases the locks that the session still holds.
    pub fn release_all(&mut self) -> io::Result<()> {
        for (name, held) in std::mem::take(&mut self.mirrored) {
            let host = self.host.join(name);
            if held.is_some_and(|held| is_same(&held, &host)) {
                ignore_not_found(fs::remove_dir(host))?;
            }
        }
        Ok(())
    }
}

/// Whether the open folder `held` is still the folder at `path`.
fn is_same(held: &File, path: &AbsPath) -> bool {
    match (held.metadata(), path.symlink_metadata()) {
        (Ok(held), Ok(current)) => held.ino() == current.ino(),
        _ => false,
    }
}

/// Creates the mirror of a lock if it is missing, and sets the mirror's modification time.
fn mirror(mirror_path: &AbsPath, modified: SystemTime) -> io::Result<()> {
    match fs::create_dir(mirror_path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => files::open_folder(mirror_path)?.set_modified(modified),
    }
}

/// The lock `FILE.lock`, which Claude Code and Gemini take to rewrite a file. Dropping it releases the lock.
pub struct FileLock(AbsPath);

impl Drop for FileLock {
    fn drop(&mut self) {
        if let Err(error) = ignore_not_found(fs::remove_dir(&self.0)) {
            tracing::error!("cannot remove {}: {error}", self.0);
        }
    }
}

/// Takes the lock `FILE.lock`. Returns `None` if a stale lock, or something that is not a lock, has that name.
pub fn lock_sibling(file: &AbsPath) -> io::Result<Option<FileLock>> {
    let path = AbsPath::from_root(file.with_added_extension("lock"));
    retry_until_locked(|| match files::create_folder(&path) {
        Ok(()) => Ok(Some(Some(FileLock(path.clone())))),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            let is_fresh = |time: SystemTime| !time.elapsed().is_ok_and(|age| age >= STALE_AGE);
            let is_abandoned = path
                .symlink_metadata()
                .is_ok_and(|metadata| !metadata.is_dir() || !metadata.modified().is_ok_and(is_fresh));
            Ok(is_abandoned.then_some(None))
        }
        Err(error) => Err(error),
    })
}

/// Takes the advisory lock of an open file.
pub fn lock_file(file: &File) -> io::Result<()> {
    retry_until_locked(|| match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => Ok(locked.map(Some)?),
    })
}

/// Repeats `attempt` while it returns `None`, for about [`STALE_AGE`] at most.
fn retry_until_locked<T>(attempt: impl Fn() -> io::Result<Option<T>>) -> io::Result<T> {
    let start = Instant::now();
    loop {
        let is_last_attempt = start.elapsed() > STALE_AGE;
        match attempt()? {
            Some(lock) => return Ok(lock),
            None if is_last_attempt => {
                return Err(io::Error::new(ErrorKind::TimedOut, "another program keeps it locked"));
            }
            None => std::thread::sleep(RETRY_INTERVAL),
        }
    }
}
