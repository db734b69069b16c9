//! Serves one intercepted call from start to end: takes the lock, runs the call's operation, and responds.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use airlock_base::{AbsPath, Context};
use rustix::fs::{FileType, FlockOperation, Mode, OFlags, flock};
use rustix::io::{Errno, retry_on_intr};

use super::areas::{Areas, Locator};
use super::call::Call;
use super::daemon::Daemon;
use super::journal::JournalLink;
use super::own_files::OwnFiles;
use super::umasks::Umasks;
use crate::broker::caller::{CallingProcess, Response};
use crate::error::SetupError;
use crate::launch::{BrokerFds, BrokerStart};
use crate::plan::{WriteGrant, WriteRules};
use crate::process::ChangeRecorder;
use crate::sys::linux::{SeccompListener, this_process, unshare_working_directory};
use crate::write_protocol::FromBroker;

/// How often a blocked call is tried again, such as opening a named pipe that has no reader yet.
const RETRY_INTERVAL: Duration = Duration::from_millis(2);
/// The kernel's internal error for a call that a signal has interrupted. The kernel restarts the call, or turns the
/// error into `EINTR`, as the signal's handler has asked.
const ERESTARTSYS: i32 = 512;

/// Why an operation ended without doing what the call asks.
pub(super) enum Stop {
    Failed(Errno),
    /// The call concerns no brokered folder, so the kernel runs it.
    Continue,
    /// The operation has changed nothing yet, and must start again under the exclusive lock.
    NeedsExclusiveLock,
    /// The operation must be tried again later.
    WouldBlock,
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Failed(errno)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Failed(Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }
}

/// The write broker of one sandbox.
pub struct WriteHandler {
    pub(super) rules: WriteRules,
    pub(super) areas: Arc<Areas>,
    pub(super) daemon: Arc<Daemon>,
    pub(super) journal: Arc<JournalLink>,
    pub(super) own_files: Arc<OwnFiles>,
    /// When the sandbox started, on the clock of file timestamps.
    pub(super) started: (i64, i64),
    /// The device and inode numbers of the files that are the command's standard streams.
    pub(super) streams: Vec<(u64, u64)>,
    /// Whether the sandbox's processes may trace each other.
    pub(super) allows_debugging: bool,
    lock_file: OwnedFd,
    umasks: Arc<Umasks>,
    /// Replaces this handler after the next grant.
    successor: OnceLock<Box<WriteHandler>>,
}

impl WriteHandler {
    /// Opens the roots of `rules`, and introduces the broker to the daemon. `writable` lists everything that the
    /// sandbox may write. `namespaces` are the sandbox's, if the daemon may join them.
    pub fn connect(
        rules: WriteRules,
        writable: &[AbsPath],
        (start, BrokerFds { daemon, lock_file }): (BrokerStart, BrokerFds),
        namespaces: &[BorrowedFd<'_>],
        streams: &[OwnedFd],
        allows_debugging: bool,
    ) -> Result<Self, SetupError> {
        let areas = Areas::open(&rules, writable).context("open the writable folders")?;
        let daemon = Daemon::new(daemon);
        let roots = rules.holding_roots.iter().filter_map(|root| areas.root_fd(root));
        let fds: Vec<BorrowedFd<'_>> = roots.chain(namespaces.iter().copied()).collect();
        match start {
            BrokerStart::AtOnce => {
                daemon.notify(&FromBroker::Start, &fds).context("start the write broker")?
            }
            BrokerStart::WaitForHeldFiles => {
                daemon.request(&FromBroker::Start, &fds).context("show the held changes to the session")?;
            }
        }
        Ok(Self {
            rules,
            areas: Arc::new(areas),
            daemon: Arc::new(daemon),
            journal: Arc::default(),
            own_files: Arc::default(),
            started: this_process::file_time(),
            streams: streams
                .iter()
                .filter_map(|stream| rustix::fs::fstat(stream).ok())
                .filter(|stat| FileType::from_raw_mode(stat.st_mode).is_file())
                .map(|stat| (stat.st_dev, stat.st_ino))
                .collect(),
            allows_debugging,
            lock_file,
            umasks: Arc::default(),
            successor: OnceLock::new(),
        })
    }

    /// Serves the folder of `grant` too. The caller must hold the workspace's exclusive lock.
    pub fn add_folder(&self, grant: WriteGrant) -> io::Result<()> {
        if let Some(successor) = self.successor.get() {
            return successor.add_folder(grant);
        }
        let successor = Self {
            areas: self.areas.add_folder(&grant)?,
            rules: grant.rules,
            daemon: self.daemon.clone(),
            journal: self.journal.clone(),
            own_files: self.own_files.clone(),
            started: self.started,
            allows_debugging: self.allows_debugging,
            streams: self.streams.clone(),
            lock_file: self.lock_file.try_clone()?,
            umasks: self.umasks.clone(),
            successor: OnceLock::new(),
        };
        self.successor.get_or_init(|| Box::new(successor));
        Ok(())
    }

    /// Prepares the calling thread to serve calls.
    pub fn start_worker(&self) -> io::Result<WriteWorker<'_>> {
        unshare_working_directory()?;
        // A lock belongs to an open file, so each thread opens the file for itself.
        let (folder, name) = self.areas.link_to(&self.lock_file);
        let lock_file = rustix::fs::openat(folder, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(WriteWorker {
            handler: self,
            locator: Locator::new(&self.areas),
            lock_file,
            umask: Cell::new(None),
        })
    }

    /// What the first process needs to know about the journal.
    pub fn recorder(&self) -> Arc<dyn ChangeRecorder> {
        self.journal.clone()
    }

    /// Has the daemon end the sandbox.
    pub fn report_failure(&self, cause: &str) -> io::Result<()> {
        self.daemon.notify(&FromBroker::Failed(cause.to_owned()), &[])
    }
}

/// The state of one thread of the write broker.
pub struct WriteWorker<'a> {
    handler: &'a WriteHandler,
    locator: Locator<'a>,
    lock_file: OwnedFd,
    /// The thread's umask, once it has been set.
    umask: Cell<Option<Mode>>,
}

/// One attempt to serve one call. The operations are its methods.
pub(super) struct Attempt<'a> {
    pub handler: &'a WriteHandler,
    pub locator: &'a Locator<'a>,
    pub caller: CallingProcess,
    is_exclusive: bool,
    umask: &'a Cell<Option<Mode>>,
}

impl WriteWorker<'_> {
    pub fn handle(&mut self, notification: &libc::seccomp_notif, listener: &SeccompListener) -> Response {
        let (id, caller) = (notification.id, CallingProcess { thread_id: notification.pid });
        let call = match Call::read(notification) {
            Ok(Call::Harmless) => return Response::Continue,
            Ok(Call::Umask(umask)) => {
                self.handler.umasks.expect_change(caller, umask);
                return Response::Continue;
            }
            Ok(call) => call,
            Err(errno) => return Response::Return(Err(errno.raw_os_error())),
        };
        let mut is_exclusive = false;
        let result = loop {
            match self.attempt(&call, caller, is_exclusive) {
                Ok(None) => break Ok(0),
                Ok(Some(file)) => {
                    // The broker closes its copy before the caller continues. While a file is open for writing,
                    // nobody can execute it, and its watchers are not told that it is complete.
                    let close_on_exec =
                        matches!(&call, Call::Open(args) if args.flags.contains(OFlags::CLOEXEC));
                    let added = listener.add_fd(id, file.as_fd(), close_on_exec);
                    break added.map_err(|error| match error.raw_os_error() {
                        // The kernel reports a full descriptor table in two ways.
                        Some(libc::EBADF) | None => libc::EMFILE,
                        Some(errno) => errno,
                    });
                }
                Err(Stop::Failed(errno)) => break Err(errno.raw_os_error()),
                Err(Stop::Continue) => return Response::Continue,
                Err(Stop::NeedsExclusiveLock) => is_exclusive = true,
                Err(Stop::WouldBlock) => {
                    std::thread::sleep(RETRY_INTERVAL);
                    if listener.check_pending(id).is_err() || caller.has_pending_signal() == Ok(true) {
                        break Err(ERESTARTSYS);
                    }
                }
            }
        };
        Response::Return(result)
    }

    /// Returns the file for the caller, if the call opens one.
    fn attempt(
        &mut self,
        call: &Call,
        caller: CallingProcess,
        is_exclusive: bool,
    ) -> Result<Option<OwnedFd>, Stop> {
        let operation = if is_exclusive { FlockOperation::LockExclusive } else { FlockOperation::LockShared };
        retry_on_intr(|| flock(&self.lock_file, operation))?;
        while let Some(successor) = self.handler.successor.get() {
            (self.handler, self.locator) = (successor, Locator::new(&successor.areas));
        }
        let attempt = Attempt {
            handler: self.handler,
            locator: &self.locator,
            caller,
            is_exclusive,
            umask: &self.umask,
        };
        let result = match call {
            Call::Harmless | Call::Umask(_) => Err(Stop::Continue),
            Call::Open(args) => attempt.open(args).map(Some),
            Call::Create(path, entry) => attempt.create(path, entry).map(|()| None),
            Call::Link { from, to } => attempt.link(from, to).map(|()| None),
            Call::Remove(path, flags) => attempt.remove(path, *flags).map(|()| None),
            Call::Rename { from, to, flags } => attempt.rename(from, to, *flags).map(|()| None),
            Call::Set(file, attribute) => attempt.set(file, attribute).map(|()| None),
        };
        flock(&self.lock_file, FlockOperation::Unlock)?;
        if let Some(path) = self.locator.last_outside.take()
            && matches!(result, Err(Stop::Continue | Stop::Failed(Errno::ROFS)))
        {
            attempt.report_if_read_only(call, &path)?;
        }
        result
    }
}

impl Attempt<'_> {
    /// Ensures that no other call of any session in this workspace is being served.
    pub fn require_exclusive_lock(&self) -> Result<(), Stop> {
        if self.is_exclusive { Ok(()) } else { Err(Stop::NeedsExclusiveLock) }
    }

    /// Gives this thread the caller's umask, and returns it. The kernel then also honours default ACLs.
    pub fn adopt_umask(&self) -> Result<Mode, Errno> {
        let umask = self.handler.umasks.of(self.caller)?;
        if self.umask.replace(Some(umask)) != Some(umask) {
            rustix::process::umask(umask);
        }
        Ok(umask)
    }
}
