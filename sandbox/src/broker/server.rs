//! Receives intercepted system calls, and dispatches each to its handler.

use std::io::ErrorKind;
use std::sync::Arc;

use airlock_base::Context;
use rustix::event::{PollFd, PollFlags, poll};

use super::locks::{FolderCall, LockHandler};
use super::sockets::SocketHandler;
use crate::error::SetupError;
use crate::sys::linux::SeccompListener;

/// A seccomp listener, with the handlers for its calls.
///
/// Sending a response fails only if the caller has died and needs no response, so such failures are ignored.
pub struct Broker {
    pub listener: SeccompListener,
    pub sockets: Option<SocketHandler>,
    pub locks: Option<LockHandler>,
}

impl Broker {
    /// Serves calls on a new thread. If that thread ends, the listener is closed, and every intercepted call fails.
    pub fn start(self) -> Result<(), SetupError> {
        // This is only an optimization, which older kernels lack.
        self.listener.wake_on_same_core().ok();
        let broker = Arc::new(self);
        let serve = move || {
            while let Some(call) = broker.next_call() {
                broker.dispatch(call);
            }
        };
        std::thread::Builder::new().spawn(serve).context("start the broker")?;
        Ok(())
    }

    /// Returns `None` once no process has the filter any more.
    fn next_call(&self) -> Option<libc::seccomp_notif> {
        loop {
            let mut events = [PollFd::new(&self.listener, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut events, None)).ok()?;
            if !events[0].revents().contains(PollFlags::IN) {
                return None;
            }
            match self.listener.receive() {
                // The caller has died, or is handling a signal.
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Interrupted) => {}
                result => return result.ok(),
            }
        }
    }

    fn dispatch(self: &Arc<Self>, call: libc::seccomp_notif) {
        let Some(folder_call) = FolderCall::parse(&call) else {
            self.spawn_handler(call.id, move |broker| broker.handle_socket_call(&call));
            return;
        };
        let Some(path) = self.locks.as_ref().and_then(|locks| locks.lock_path(&folder_call)) else {
            self.listener.continue_in_kernel(call.id).ok();
            return;
        };
        self.spawn_handler(call.id, move |broker| {
            let result =
                broker.locks.as_ref().and_then(|locks| locks.handle(&folder_call, &path, &broker.listener));
            match result {
                Some(result) => broker.listener.respond(call.id, result).ok(),
                None => broker.listener.continue_in_kernel(call.id).ok(),
            };
        });
    }

    fn handle_socket_call(&self, call: &libc::seccomp_notif) {
        let result = match &self.sockets {
            Some(sockets) => sockets
                .handle(call, &self.listener)
                .map_err(|error| error.raw_os_error().unwrap_or(libc::EIO)),
            None => Err(libc::ENOSYS),
        };
        self.listener.respond(call.id, result).ok();
    }

    /// Runs a `handler` that may block on a new thread. If no thread can be started, the call `call_id` fails.
    fn spawn_handler(self: &Arc<Self>, call_id: u64, handler: impl FnOnce(&Self) + Send + 'static) {
        let broker = self.clone();
        if std::thread::Builder::new().spawn(move || handler(&broker)).is_err() {
            self.listener.respond(call_id, Err(libc::ENOBUFS)).ok();
        }
    }
}
