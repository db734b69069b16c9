//! Tells the secrets that a sandbox has written itself, which stay visible, from those that the host has written.
//!
//! The write broker reports each file with the name of a secret before the sandbox can write to it. The kernel does not
//! say who makes a write, so every change counts as the sandbox's until the file is closed. The file's contents are
//! noted then, and any other contents are the host's until the broker reports the file again.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::sync::{Mutex, MutexGuard, PoisonError};

use airlock_base::AbsPath;
use airlock_journal::file::{FileId, Status};
use airlock_journal::log::Digest;
use rustix::fs::CWD;

use crate::scan::open_regular;

/// A sandbox's further files are hidden from it like the host's.
const MAX_OWN_FILES: usize = 10_000;
/// The rest of a larger file is compared only by its size.
const MAX_HASHED_SIZE: u64 = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct OwnFiles(Mutex<Files>);

#[derive(Debug, Default)]
struct Files {
    states: HashMap<FileId, State>,
    /// How many reports the broker has made.
    reports: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    /// The sandbox may still be writing. The number is that of the broker's latest report of the file.
    Reported(u64),
    /// The sandbox has left the file with these contents.
    Closed(Contents),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Contents {
    digest: Digest,
    size: u64,
}

/// What [`OwnFiles::examine`] finds.
pub(super) struct Examination {
    /// Whether the sandbox has made the last change to the file.
    pub is_own: bool,
    /// Whether the file is known to be open for writing.
    pub is_open: bool,
}

impl OwnFiles {
    pub fn add(&self, id: FileId) {
        let Files { states, reports } = &mut *self.lock();
        *reports += 1;
        if states.len() < MAX_OWN_FILES || states.contains_key(&id) {
            states.insert(id, State::Reported(*reports));
        }
    }

    /// Examines the file at `path`, if it exists. Call this after each change to the file, and repeatedly while the
    /// file is open. A reported file stays the sandbox's if the kernel does not say whether it is open.
    pub fn examine(&self, path: &AbsPath) -> Option<Examination> {
        let file = open_regular(path);
        let file = file.as_ref();
        let id = match file {
            Some(file) => Status::of(file).ok()?.id,
            None => Status::at(CWD, path.as_os_str()).ok()??.id,
        };
        // The file is read without the lock, so the broker can report it again meanwhile.
        let state_before = self.lock().states.get(&id).copied();
        let is_open = file.and_then(is_open_for_writing);
        let contents = state_before.and(file).and_then(|file| Contents::read(file).ok());
        let is_own = match (self.lock().states.get_mut(&id), contents) {
            (None, _) => false,
            // The broker truncates a file before it reports the file.
            (Some(State::Closed(left)), Some(contents)) => contents == *left || contents.size == 0,
            (Some(state), Some(contents)) if is_open == Some(false) && state_before == Some(*state) => {
                *state = State::Closed(contents);
                true
            }
            (Some(state), _) => matches!(state, State::Reported(_)),
        };
        Some(Examination { is_own, is_open: is_open == Some(true) })
    }

    fn lock(&self) -> MutexGuard<'_, Files> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Contents {
    /// The size is read last, so it is 0 if the file was truncated during the read.
    fn read(file: &File) -> io::Result<Self> {
        Ok(Self { digest: Digest::of(file.take(MAX_HASHED_SIZE))?, size: file.metadata()?.len() })
    }
}

#[cfg(target_os = "linux")]
fn is_open_for_writing(file: &File) -> Option<bool> {
    crate::sys::linux::has_writers(std::os::fd::AsFd::as_fd(file)).ok()
}

/// No other system has a backend that needs a guard.
#[cfg(not(target_os = "linux"))]
fn is_open_for_writing(_: &File) -> Option<bool> {
    None
}
