//! An agent's own locks. An agent takes one by making a folder such as `.oauth_refresh.lock`, keeps its time fresh, and
//! removes a lock whose time is old.
//!
//! The sandbox's broker hands a session's `mkdir` and `rmdir` of such a name to the daemon, which makes the call in the
//! host's folder. The stand-in shows a folder of the same name and time, so the agent's rule for old locks works too.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant, SystemTime};

use airlock_base::AbsPath;
use rustix::io::Errno;

use super::files::{self, absent_is_fine};

/// How many locks one session can hold or wait for.
const MOST: usize = 16;
/// The age at which agents give up on the holder of a file's lock, and how long Airlock waits for one.
const STALE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(10);

/// The locks of one session in one state folder.
pub struct Locks {
    host: AbsPath,
    stand_in: AbsPath,
    /// Each lock that the stand-in shows, with the host's folder if the session holds the lock.
    shown: BTreeMap<OsString, Option<File>>,
}

impl Locks {
    pub fn new(host: AbsPath, stand_in: AbsPath) -> Self {
        Self { host, stand_in, shown: BTreeMap::new() }
    }

    /// Does what the session's `mkdir` would do on the host.
    pub fn take(&mut self, name: &OsStr) -> io::Result<()> {
        self.refresh()?;
        if self.shown.len() >= MOST && !self.shown.contains_key(name) {
            return Err(Errno::MLINK.into());
        }
        let (host, inside) = (self.host.join(name), self.stand_in.join(name));
        if let Err(error) = fs::create_dir(&host) {
            if host.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                self.shown.entry(name.to_owned()).or_default();
                self.refresh()?;
            }
            return Err(error);
        }
        let held = files::open_folder(&host).and_then(|held| show(&inside, SystemTime::now()).map(|()| held));
        let held = held.or_else(|error| fs::remove_dir(&host).and(Err(error)))?;
        self.shown.insert(name.to_owned(), Some(held));
        Ok(())
    }

    /// Does what the session's `rmdir` would do on the host.
    pub fn release(&mut self, name: &OsStr) -> io::Result<()> {
        absent_is_fine(fs::remove_dir(self.stand_in.join(name)))?;
        // The session has judged the lock by what the stand-in showed, so it removes none that was not shown.
        self.shown.remove(name).ok_or(Errno::NOENT)?;
        fs::remove_dir(self.host.join(name))
    }

    /// Gives the host the times of the locks that the session holds, and the session those of the others.
    pub fn refresh(&mut self) -> io::Result<()> {
        for name in Vec::from_iter(self.shown.keys().cloned()) {
            let (host, inside) = (self.host.join(&name), self.stand_in.join(&name));
            let Ok(found) = host.symlink_metadata() else {
                self.shown.remove(&name);
                absent_is_fine(fs::remove_dir(inside))?;
                continue;
            };
            let held = self.shown.entry(name).or_default();
            // Another program has removed the lock as too old, and taken it.
            held.take_if(|held| !is_same(held, &host));
            match (held, inside.symlink_metadata()) {
                (Some(held), Ok(own)) => held.set_modified(own.modified()?.min(SystemTime::now()))?,
                (Some(_), Err(_)) => {}
                (None, _) => show(&inside, found.modified()?)?,
            }
        }
        Ok(())
    }

    /// Releases the locks that the session still holds.
    pub fn release_all(&mut self) -> io::Result<()> {
        let held = std::mem::take(&mut self.shown)
            .into_iter()
            .filter_map(|(name, held)| Some((self.host.join(name), held?)));
        held.filter(|(host, held)| is_same(held, host))
            .try_for_each(|(host, _)| absent_is_fine(fs::remove_dir(host)))
    }
}

fn is_same(held: &File, path: &AbsPath) -> bool {
    matches!((held.metadata(), path.symlink_metadata()), (Ok(held), Ok(found)) if held.ino() == found.ino())
}

fn show(inside: &AbsPath, modified: SystemTime) -> io::Result<()> {
    match fs::create_dir(inside) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => files::open_folder(inside)?.set_modified(modified),
    }
}

/// The lock `FILE.lock`, which Claude Code and Gemini take to rewrite a file. Dropping it releases the lock.
pub struct FileLock(AbsPath);

impl Drop for FileLock {
    fn drop(&mut self) {
        if let Err(error) = absent_is_fine(fs::remove_dir(&self.0)) {
            tracing::error!("cannot remove {}: {error}", self.0);
        }
    }
}

/// `None` if the name is taken by a lock that its holder has abandoned, or by something else.
pub fn lock_beside(file: &AbsPath) -> io::Result<Option<FileLock>> {
    let path = AbsPath::from_root(file.with_added_extension("lock"));
    wait_for(|| match files::make_folder(&path) {
        Ok(()) => Ok(Some(Some(FileLock(path.clone())))),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            let is_fresh = |time: SystemTime| !time.elapsed().is_ok_and(|age| age >= STALE);
            let is_abandoned = path
                .symlink_metadata()
                .is_ok_and(|found| !found.is_dir() || !found.modified().is_ok_and(is_fresh));
            Ok(is_abandoned.then_some(None))
        }
        Err(error) => Err(error),
    })
}

/// Takes the advisory lock of an open file.
pub fn lock_file(file: &File) -> io::Result<()> {
    wait_for(|| match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => Ok(locked.map(Some)?),
    })
}

fn wait_for<T>(attempt: impl Fn() -> io::Result<Option<T>>) -> io::Result<T> {
    let start = Instant::now();
    loop {
        let is_last = start.elapsed() > STALE;
        match attempt()? {
            Some(lock) => return Ok(lock),
            None if is_last => {
                return Err(io::Error::new(ErrorKind::TimedOut, "another program keeps it locked"));
            }
            None => std::thread::sleep(PAUSE),
        }
    }
}
