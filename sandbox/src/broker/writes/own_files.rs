//! Follows the files with the names of secrets that the sandbox writes itself, which must not be hidden from it.
//!
//! The kernel does not say who makes a write. So the daemon is told before the sandbox can change such a file, and is
//! given the file's stamp once nobody has the file open for writing. Any other stamp is then the result of a change by
//! the host.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use airlock_base::AbsPath;
use airlock_journal::file::{FileId, Kind, Place, Status};
use foldhash::{HashMap, HashSet};
use rustix::fs::{Mode, NFS_SUPER_MAGIC, OFlags, fstatfs, openat};
use rustix::io::Errno;

use super::areas::Areas;
use super::daemon::Daemon;
use super::handler::{Attempt, Stop};
use crate::secret_names::{NameKind, kind_by_name};
use crate::sys::linux::has_writers;
use crate::write_protocol::{FromBroker, MAX_OWN_FILES};

const FIRST_DELAY: Duration = Duration::from_millis(2);
const MAX_DELAY: Duration = Duration::from_millis(100);
/// Each open file takes one of the broker's descriptors. Every change to a further one counts as the sandbox's.
const MAX_OPEN_FILES: usize = 256;

#[derive(Default)]
pub struct OwnFiles {
    state: Mutex<State>,
    /// Wakes the thread that waits for the files to be closed.
    reported: Condvar,
}

#[derive(Default)]
struct State {
    /// Every file that the daemon has been told of.
    known: HashSet<FileId>,
    /// The files that have not been found closed since their last report, each with an `O_PATH` descriptor.
    open: HashMap<FileId, OwnedFd>,
    /// The time until the open files are next checked.
    delay: Duration,
}

impl Attempt<'_> {
    /// Call this before the sandbox gives the `file` the name `path`.
    pub fn prepare_for_name(&self, file: Place<'_>, path: &AbsPath) -> Result<(), Stop> {
        if can_be_own(path) { self.report_own_file(file, true).map(drop) } else { Ok(()) }
    }

    /// Call this before the sandbox gets the descriptor of the `file` that it has opened for writing at `path`.
    pub fn prepare_for_write(&self, file: Place<'_>, path: &AbsPath) -> Result<(), Stop> {
        self.report_own_file(file, can_be_own(path)).map(drop)
    }

    /// Runs `change`, which changes the length or another attribute of `file`. No stamp is taken meanwhile.
    pub fn with_own_file_reported(
        &self,
        file: Place<'_>,
        change: impl FnOnce() -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let _state = self.report_own_file(file, false)?;
        change()
    }

    /// Runs `open`, and runs it again if it can have failed for the lease with which an open file is checked.
    pub fn open_despite_check(&self, open: impl Fn() -> Result<OwnedFd, Stop>) -> Result<OwnedFd, Stop> {
        match open() {
            Err(Stop::Failed(Errno::AGAIN)) => {
                let _state = self.handler.own_files.lock();
                open()
            }
            result => result,
        }
    }

    /// Tells the daemon that the sandbox changes `file`, if the file is already its own or `becomes_own`. In that case
    /// the state is returned, still locked.
    fn report_own_file(
        &self,
        file: Place<'_>,
        becomes_own: bool,
    ) -> Result<Option<MutexGuard<'_, State>>, Stop> {
        let handler = self.handler;
        if !becomes_own && handler.own_files.lock().known.is_empty() {
            return Ok(None);
        }
        let Some(Status { id, kind: Kind::File, .. }) = file.status()? else { return Ok(None) };
        let mut state = handler.own_files.lock();
        let is_own = state.known.contains(&id) || (becomes_own && state.known.len() < MAX_OWN_FILES);
        if !is_own {
            return Ok(None);
        }
        if state.known.is_empty() {
            let (own_files, areas) = (handler.own_files.clone(), handler.areas.clone());
            handler
                .daemon
                .spawn_thread("airlock-own-files", move |daemon| own_files.watch(daemon, &areas))?;
        }
        state.known.insert(id);
        if !state.open.contains_key(&id) {
            handler.daemon.request(&FromBroker::OwnFileChanging(id), &[])?;
            // A copy of a descriptor for writing would keep the file open.
            let file = reopen(&file.open_path()?, OFlags::PATH, &handler.areas)?;
            // NFS cannot say whether a file is open, and keeps a removed file in its folder while a descriptor exists.
            if state.open.len() < MAX_OPEN_FILES && fstatfs(&file)?.f_type != NFS_SUPER_MAGIC {
                state.open.insert(id, file);
            }
        }
        state.delay = FIRST_DELAY;
        handler.own_files.reported.notify_one();
        Ok(Some(state))
    }
}

impl OwnFiles {
    /// Runs for as long as the broker does. The open files are checked soon after a report, then less and less often.
    fn watch(&self, daemon: &Daemon, areas: &Areas) -> io::Result<()> {
        let mut state = self.lock();
        loop {
            let idle = self.reported.wait_while(state, |state| state.open.is_empty());
            state = idle.unwrap_or_else(PoisonError::into_inner);
            let delay = state.delay;
            // Only a report that shortens the delay ends the wait.
            let waited = self.reported.wait_timeout_while(state, delay, |state| state.delay == delay);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            state.report_closed_files(daemon, areas)?;
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn report_closed_files(&mut self, daemon: &Daemon, areas: &Areas) -> io::Result<()> {
        let mut closed = Vec::new();
        self.delay = MAX_DELAY.min(self.delay * 2);
        self.open.retain(|_, file| match status_if_closed(file, areas) {
            Ok(None) => true,
            Ok(Some(status)) => {
                closed.push((status.id, status.stamp()));
                false
            }
            // The kernel does not say, so every change to this file counts as the sandbox's.
            Err(_) => false,
        });
        if closed.is_empty() { Ok(()) } else { daemon.notify(&FromBroker::OwnFilesClosed(closed), &[]) }
    }
}

/// A `.env` file is hidden whoever writes it, and `node_modules` is not searched.
fn can_be_own(path: &AbsPath) -> bool {
    kind_by_name(path).is_some_and(|kind| kind != NameKind::DotEnv)
        && !path.iter().any(|name| name == "node_modules")
}

fn status_if_closed(file: &OwnedFd, areas: &Areas) -> io::Result<Option<Status>> {
    let file = reopen(file, OFlags::RDONLY | OFlags::NONBLOCK, areas)?;
    if has_writers(file.as_fd())? { Ok(None) } else { Status::of(&file).map(Some) }
}

fn reopen(file: &OwnedFd, flags: OFlags, areas: &Areas) -> io::Result<OwnedFd> {
    let (folder, name) = areas.link_to(file);
    Ok(openat(folder, name, flags | OFlags::CLOEXEC, Mode::empty())?)
}
