//! Serves the system calls that a seccomp filter passes on: those for an agent's locks, and those for the sockets of a
//! sandbox that shares the host's network. A process tree can have one such filter, so one broker serves both.

mod caller;
mod filters;
mod locks;
mod sockets;
mod unix;

use std::io::ErrorKind;
use std::sync::Arc;

use airlock_base::Context;
use rustix::event::{PollFd, PollFlags, poll};

pub use self::filters::{install_filters, install_listener};
pub use self::locks::Locks;
pub use self::sockets::{Rules, Sockets};
use crate::launch::SetupError;
use crate::sys::Listener;

pub struct Broker {
    pub calls: Listener,
    pub sockets: Option<Sockets>,
    pub locks: Option<Locks>,
}

impl Broker {
    /// Serves the calls on threads of its own. If that ends, so does the listener, and each such call fails.
    pub fn start(self) -> Result<(), SetupError> {
        // This changes only the speed.
        self.calls.wake_on_same_core().ok();
        let broker = Arc::new(self);
        let serve = move || {
            while let Some(call) = next(&broker.calls) {
                broker.serve(call);
            }
        };
        Ok(std::thread::Builder::new().spawn(serve).map(drop).context("start the broker")?)
    }

    /// A caller that has died needs no answer, so no failure to give one matters.
    fn serve(self: &Arc<Self>, call: libc::seccomp_notif) {
        let Some(folder_call) = locks::FolderCall::of(&call) else {
            return self.on_thread(call.id, move |broker| {
                let result = broker.sockets.as_ref().map_or(Err(libc::ENOSYS), |sockets| {
                    sockets
                        .perform(&call, &broker.calls)
                        .map_err(|error| error.raw_os_error().unwrap_or(libc::EIO))
                });
                broker.calls.answer(call.id, result).ok();
            });
        };
        match self.locks.as_ref().and_then(|locks| locks.path_if_lock(&folder_call)) {
            None => drop(self.calls.let_through(call.id)),
            Some(path) => self.on_thread(call.id, move |broker| {
                match broker
                    .locks
                    .as_ref()
                    .and_then(|locks| locks.perform(&folder_call, &path, &broker.calls))
                {
                    Some(result) => broker.calls.answer(call.id, result).ok(),
                    None => broker.calls.let_through(call.id).ok(),
                };
            }),
        }
    }

    /// For work that can block.
    fn on_thread(self: &Arc<Self>, id: u64, work: impl FnOnce(&Self) + Send + 'static) {
        let broker = self.clone();
        if std::thread::Builder::new().spawn(move || work(&broker)).is_err() {
            self.calls.answer(id, Err(libc::ENOBUFS)).ok();
        }
    }
}

/// `None` once no process has the filter.
fn next(calls: &Listener) -> Option<libc::seccomp_notif> {
    loop {
        let mut events = [PollFd::new(&calls.0, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut events, None)).ok()?;
        events[0].revents().contains(PollFlags::IN).then_some(())?;
        match calls.receive() {
            // Its caller has died, or is handling a signal.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Interrupted) => {}
            received => return received.ok(),
        }
    }
}
