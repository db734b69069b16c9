//! The write broker's connection to the daemon.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use airlock_base::{AbsPath, framing};
use rustix::io::Errno;

use crate::plan::PathRule;
use crate::write_protocol::{BrokerResponse, FromBroker, HeldRequest};

/// The most refused paths that are reported for one sandbox.
const MAX_REPORTED: usize = 200;

pub struct Daemon(Mutex<Connection>);

struct Connection {
    socket: OwnedFd,
    reported_paths: BTreeSet<AbsPath>,
    recorded_git_dirs: BTreeSet<AbsPath>,
}

impl Daemon {
    pub fn new(socket: OwnedFd) -> Self {
        Self(Mutex::new(Connection {
            socket,
            reported_paths: BTreeSet::new(),
            recorded_git_dirs: BTreeSet::new(),
        }))
    }

    /// Sends a message that gets no response.
    pub fn notify(&self, message: &FromBroker, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        framing::send(&self.lock().socket, message, fds)
    }

    /// Sends a request, and returns the descriptor that comes with the response.
    pub fn request(&self, message: &FromBroker, fds: &[BorrowedFd<'_>]) -> Result<Option<OwnedFd>, Errno> {
        self.lock().request(message, fds)
    }

    /// Starts a thread of the broker. An error or a panic in `run` ends the sandbox.
    pub fn spawn_thread(
        self: &Arc<Self>,
        name: &str,
        run: impl FnOnce(&Self) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let daemon = self.clone();
        let thread = std::thread::Builder::new().name(name.to_owned()).spawn(move || {
            let cause = match catch_unwind(AssertUnwindSafe(|| run(&daemon))) {
                Ok(Ok(())) => return,
                Ok(Err(error)) => error.to_string(),
                Err(_) => "the write broker panicked".to_owned(),
            };
            if daemon.notify(&FromBroker::Failed(cause), &[]).is_err() {
                std::process::exit(libc::EXIT_FAILURE);
            }
        });
        thread.map(drop)
    }

    pub fn report_refusal(&self, path: &AbsPath, rule: &PathRule) -> Result<(), Errno> {
        self.report_once(path, &FromBroker::Refused { path: path.clone(), rule: rule.clone() })
    }

    pub fn report_read_only(&self, path: &AbsPath) -> Result<(), Errno> {
        self.report_once(path, &FromBroker::ReadOnly(path.clone()))
    }

    fn report_once(&self, path: &AbsPath, message: &FromBroker) -> Result<(), Errno> {
        let mut connection = self.lock();
        if connection.reported_paths.len() < MAX_REPORTED && connection.reported_paths.insert(path.clone()) {
            connection.request(message, &[])?;
        }
        Ok(())
    }

    /// Returns once the daemon knows the refs and the configuration that `git_dir` had before the session.
    pub fn record_repository(&self, git_dir: &AbsPath) -> Result<(), Errno> {
        let mut connection = self.lock();
        if !connection.recorded_git_dirs.contains(git_dir) {
            connection.request(&FromBroker::Held(HeldRequest::RecordRepository(git_dir.clone())), &[])?;
            connection.recorded_git_dirs.insert(git_dir.clone());
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Connection> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Connection {
    fn request(&self, message: &FromBroker, fds: &[BorrowedFd<'_>]) -> Result<Option<OwnedFd>, Errno> {
        let exchanged =
            framing::send(&self.socket, message, fds).and_then(|()| framing::receive(&self.socket));
        let (response, mut fds): (BrokerResponse, _) = exchanged.map_err(|_| Errno::IO)?;
        response.map(|()| fds.pop()).map_err(Errno::from_raw_os_error)
    }
}
