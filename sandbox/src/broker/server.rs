//! Receives intercepted system calls on a pool of threads, and dispatches each to its handler.

use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use airlock_base::Context;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::caller::Response;
use super::locks::{FolderCall, LockHandler};
use super::sockets::SocketHandler;
use super::writes::{WriteHandler, WriteWorker};
use crate::error::SetupError;
use crate::plan::WriteGrant;
use crate::process::GrantReceiver;
use crate::sys::linux::SeccompListener;

/// The most calls that are served at once. Further calls wait in the kernel.
const MAX_THREADS: usize = 1024;
/// A thread ends at once if this many others are idle.
const MAX_IDLE_THREADS: usize = 16;
/// The kernel wakes every idle thread for each call. So a thread also ends once this many calls in a row have left more
/// than one thread idle.
const MAX_SURPLUS_CALLS: usize = 200;

/// The handlers for a sandbox's intercepted calls.
#[derive(Default)]
pub struct Broker {
    pub sockets: Option<SocketHandler>,
    pub locks: Option<LockHandler>,
    pub writes: Option<WriteHandler>,
}

/// A broker whose first thread has started.
///
/// Sending a response fails only if the caller has died and needs no response, so such failures are ignored.
pub struct StartedBroker {
    handlers: Broker,
    listener: OnceLock<SeccompListener>,
    threads: AtomicUsize,
    idle_threads: AtomicUsize,
    surplus_calls: AtomicUsize,
}

impl Broker {
    /// Starts the broker's first thread. Its threads have the Landlock rules and the seccomp filters that the calling
    /// thread has now, and none that it adds later.
    pub fn start(self) -> Result<Arc<StartedBroker>, SetupError> {
        let broker = Arc::new(StartedBroker {
            handlers: self,
            listener: OnceLock::new(),
            threads: AtomicUsize::new(0),
            idle_threads: AtomicUsize::new(0),
            surplus_calls: AtomicUsize::new(0),
        });
        broker.add_thread().context("start the broker")?;
        Ok(broker)
    }
}

impl GrantReceiver for StartedBroker {
    fn add(&self, grant: WriteGrant) -> io::Result<()> {
        self.handlers.writes.as_ref().ok_or(ErrorKind::Unsupported)?.add_folder(grant)
    }
}

impl StartedBroker {
    /// Serves the calls on `listener` from now on.
    pub fn serve(&self, listener: SeccompListener) {
        // This is only an optimization, which older kernels lack.
        listener.wake_on_same_core().ok();
        self.listener.get_or_init(|| listener);
    }

    fn add_thread(self: &Arc<Self>) -> io::Result<()> {
        let broker = self.clone();
        self.threads.fetch_add(1, Ordering::Relaxed);
        self.idle_threads.fetch_add(1, Ordering::Relaxed);
        let spawned = std::thread::Builder::new().name("airlock-broker".to_owned()).spawn(move || {
            if catch_unwind(AssertUnwindSafe(|| broker.run_thread())).is_err() {
                broker.fail("the write broker panicked");
            }
            broker.threads.fetch_sub(1, Ordering::Relaxed);
        });
        if spawned.is_err() {
            self.threads.fetch_sub(1, Ordering::Relaxed);
            self.idle_threads.fetch_sub(1, Ordering::Relaxed);
        }
        spawned.map(drop)
    }

    fn run_thread(self: &Arc<Self>) {
        let listener = self.listener.wait();
        let mut worker = None;
        while let Some(call) = self.next_call(listener) {
            let is_surplus = self.become_busy();
            let response = self.dispatch(&call, listener, &mut worker);
            // The caller's next call can arrive before this thread runs again, and must not start another thread.
            let stays = !is_surplus && self.idle_threads.load(Ordering::Relaxed) < MAX_IDLE_THREADS;
            self.idle_threads.fetch_add(usize::from(stays), Ordering::Relaxed);
            match response {
                Response::Continue => listener.continue_in_kernel(call.id).ok(),
                Response::Return(result) => listener.respond(call.id, result).ok(),
            };
            if !stays {
                return;
            }
        }
    }

    /// Counts this thread as busy. Returns whether it should end after its call.
    fn become_busy(self: &Arc<Self>) -> bool {
        let others_idle = self.idle_threads.fetch_sub(1, Ordering::Relaxed) - 1;
        // Any call can block, so one thread is kept ready for the next call. If none can be started, that call only
        // has to wait.
        if others_idle == 0 && self.threads.load(Ordering::Relaxed) < MAX_THREADS {
            self.add_thread().ok();
        }
        if others_idle > 1 && self.surplus_calls.fetch_add(1, Ordering::Relaxed) < MAX_SURPLUS_CALLS {
            return false;
        }
        self.surplus_calls.store(0, Ordering::Relaxed);
        others_idle > 1
    }

    /// Returns `None` once no process is left that could make a call.
    fn next_call(&self, listener: &SeccompListener) -> Option<libc::seccomp_notif> {
        loop {
            match listener.receive() {
                Ok(call) => return Some(call),
                // The caller was killed or interrupted, or there is no caller left.
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Interrupted) => {
                    let mut events = [PollFd::new(listener, PollFlags::IN)];
                    let polled = poll(&mut events, Some(&Timespec::default()));
                    if polled.is_ok() && events[0].revents().contains(PollFlags::HUP) {
                        return None;
                    }
                }
                Err(error) => {
                    self.fail(&format!("the write broker cannot receive calls: {error}"));
                    return None;
                }
            }
        }
    }

    fn dispatch<'a>(
        &'a self,
        call: &libc::seccomp_notif,
        listener: &SeccompListener,
        worker: &mut Option<WriteWorker<'a>>,
    ) -> Response {
        let Broker { sockets, locks, writes } = &self.handlers;
        let to_errno = |error: io::Error| error.raw_os_error().unwrap_or(libc::EIO);
        if let Some(sockets) = sockets.as_ref().filter(|_| SocketHandler::handles(call)) {
            Response::Return(sockets.handle(call, listener).map_err(to_errno))
        } else if let Some((locks, folder_call)) = locks.as_ref().zip(FolderCall::parse(call))
            && let Some(result) = locks.handle(&folder_call, listener)
        {
            Response::Return(result)
        } else if let Some(writes) = writes {
            let started = worker.take().map_or_else(|| writes.start_worker(), Ok);
            match started {
                Ok(started) => worker.insert(started).handle(call, listener),
                Err(error) => Response::Return(Err(to_errno(error))),
            }
        } else {
            Response::Continue
        }
    }

    /// Ends the sandbox. Until then, no call that waits for the failed thread gets a response.
    fn fail(&self, cause: &str) {
        if self.handlers.writes.as_ref().is_none_or(|writes| writes.report_failure(cause).is_err()) {
            std::process::exit(libc::EXIT_FAILURE);
        }
    }
}
