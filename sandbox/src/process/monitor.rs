//! The main loop of a first process while the command runs. The loop reaps orphans, forwards signals, creates sockets
//! for the daemon, and reports when the command stops or exits.
//!
//! If the connection to the daemon closes, the daemon has died or has stopped waiting for the sandbox to end. The first
//! process then exits, and the rest of the sandbox is killed.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use airlock_base::{Context, IoError, framing};
use nix::sys::signal::{SigSet, Signal, killpg};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Pid, WaitOptions, wait};

use super::stdio::RetainedFds;
use crate::launch::{FromInit, SetupError, SocketRequest, ToInit};
use crate::plan::WriteGrant;
use crate::sys::os::{ProcessSet, SignalQueue};

/// The part of the write broker that keeps the session's journal.
pub trait ChangeRecorder {
    /// Whether `command` has stopped only because the session is, or was, paused for an undo.
    fn has_paused(&self, command: Pid) -> bool;
    /// Records the state of the files that have been closed, or of all files if no process is left.
    fn flush(&self, is_any_process_left: bool);
}

/// The part of the write broker that accepts more folders.
pub trait GrantReceiver {
    /// The caller must hold the workspace's exclusive lock.
    fn add(&self, grant: WriteGrant) -> io::Result<()>;
}

pub struct Monitor {
    command: Pid,
    processes: ProcessSet,
    child_signals: SignalQueue,
    retained_fds: RetainedFds,
    /// `None` once the daemon has closed the connection, which happens if the session loses its network.
    socket_requests: Option<OwnedFd>,
    /// Whether this process tells the daemon when it is the last process left. The daemon then does not wait for this
    /// process to exit, which can take a millisecond.
    pub reports_being_last: bool,
    /// Present if the sandbox has a write broker.
    pub recorder: Option<Arc<dyn ChangeRecorder>>,
    /// Present if the sandbox has a broker and mounts.
    pub grants: Option<Arc<dyn GrantReceiver>>,
}

/// The descriptors that `poll` has found to be ready.
struct Readiness {
    daemon: bool,
    child_signals: bool,
    socket_requests: bool,
}

impl Monitor {
    /// Starts queueing SIGCHLD. Call this before the command starts, so that its exit cannot be missed.
    pub fn catch_child_signals() -> Result<SignalQueue, IoError> {
        SignalQueue::catch(SigSet::from(Signal::SIGCHLD)).context("catch SIGCHLD")
    }

    pub fn new(
        command: Pid,
        processes: ProcessSet,
        child_signals: SignalQueue,
        retained_fds: RetainedFds,
        socket_requests: OwnedFd,
    ) -> Self {
        let socket_requests = Some(socket_requests);
        Self {
            command,
            processes,
            child_signals,
            retained_fds,
            socket_requests,
            reports_being_last: false,
            recorder: None,
            grants: None,
        }
    }

    /// Runs until no other process of the sandbox is left.
    pub fn run(mut self, daemon: &OwnedFd) -> io::Result<()> {
        let result = self.serve(daemon);
        self.flush_journal(result.is_err());
        result
    }

    fn flush_journal(&self, is_any_process_left: bool) {
        self.recorder.iter().for_each(|recorder| recorder.flush(is_any_process_left));
    }

    fn serve(&mut self, daemon: &OwnedFd) -> io::Result<()> {
        loop {
            let ready = self.poll(daemon)?;
            if ready.daemon {
                let (message, _lock_file) = framing::receive(daemon)?;
                self.handle_message(message)?;
            }
            if ready.socket_requests {
                self.socket_requests.take_if(|connection| {
                    serve_socket_request(connection, create_nonblocking_socket).is_err()
                });
            }
            if ready.child_signals {
                self.child_signals.next()?;
                let has_children = self.reap(daemon)?;
                if !has_children {
                    return Ok(());
                }
            }
        }
    }

    fn poll(&self, daemon: &OwnedFd) -> io::Result<Readiness> {
        let mut fds =
            vec![PollFd::new(daemon, PollFlags::IN), PollFd::new(&self.child_signals, PollFlags::IN)];
        if let Some(connection) = &self.socket_requests {
            fds.push(PollFd::new(connection, PollFlags::IN));
        }
        rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
        let is_ready = |index: usize| fds.get(index).is_some_and(|fd| !fd.revents().is_empty());
        Ok(Readiness { daemon: is_ready(0), child_signals: is_ready(1), socket_requests: is_ready(2) })
    }

    fn handle_message(&mut self, message: ToInit) -> io::Result<()> {
        match message {
            ToInit::Signal(number) => {
                let process_group = nix::unistd::Pid::from_raw(self.command.as_raw_pid());
                match killpg(process_group, Signal::try_from(number)?) {
                    Ok(()) | Err(nix::Error::ESRCH) => Ok(()),
                    Err(error) => Err(error.into()),
                }
            }
            ToInit::GrantWrites(grant) => self.grants.as_ref().ok_or(io::ErrorKind::Unsupported)?.add(*grant),
            ToInit::Terminate => {
                // After this message, the daemon waits for this process to exit.
                self.reports_being_last = false;
                // A stopped process handles SIGTERM only after it is continued.
                self.processes.signal(&[Signal::SIGTERM, Signal::SIGCONT])
            }
        }
    }

    /// Reaps every child that has exited, and reports changes of the command. Returns whether any child is left.
    fn reap(&mut self, daemon: &OwnedFd) -> io::Result<bool> {
        let mut exit_status = None;
        let has_children = loop {
            match wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                #[cfg(target_os = "linux")]
                Ok(Some((pid, status))) if release_if_traced(pid, status) => {}
                Ok(Some((pid, status))) if pid == self.command => {
                    exit_status =
                        status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                    if exit_status.is_none() && !self.recorder.iter().any(|recorder| recorder.has_paused(pid))
                    {
                        framing::send(daemon, &FromInit::Stopped, &[])?;
                    }
                }
                Ok(Some(_)) => {}
                Ok(None) => break true,
                Err(Errno::CHILD) => break false,
                Err(error) => return Err(error.into()),
            }
        };
        let Some(status) = exit_status else { return Ok(has_children) };
        self.flush_journal(has_children);
        self.retained_fds.copy_offsets_to_launcher()?;
        let is_last = !has_children && self.reports_being_last;
        if is_last {
            // Closing the last descriptor of the pty hangs up the terminal.
            self.retained_fds = RetainedFds::default();
        }
        framing::send(daemon, &FromInit::Exited { status: status as u8, is_last }, &[])?;
        if is_last {
            // Any message or error from the daemon means that this process can exit.
            framing::receive::<ToInit>(daemon).ok();
        }
        Ok(has_children)
    }
}

/// With `PTRACE_TRACEME`, a child makes this process its tracer, and would then stop for good at its next signal. Lets
/// such a child continue untraced, and returns whether `child` was one.
#[cfg(target_os = "linux")]
fn release_if_traced(child: Pid, status: rustix::process::WaitStatus) -> bool {
    let Some(signal) = status.stopping_signal() else { return false };
    // The kernel sends SIGTRAP after `execve` only because the child is traced.
    crate::sys::linux::release_tracee(child, if signal == libc::SIGTRAP { 0 } else { signal }).is_ok()
}

/// Serves one [`SocketRequest`] with a socket from `create`.
pub fn serve_socket_request(
    connection: &OwnedFd,
    create: impl Fn(AddressFamily) -> io::Result<OwnedFd>,
) -> io::Result<()> {
    let (SocketRequest { is_ipv6 }, _) = framing::receive(connection)?;
    let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    match create(family).context("make a socket in the sandbox") {
        Ok(socket) => framing::send(connection, &Ok::<(), SetupError>(()), &[socket.as_fd()]),
        Err(error) => framing::send(connection, &Err::<(), SetupError>(error.into()), &[]),
    }
}

pub fn create_nonblocking_socket(family: AddressFamily) -> io::Result<OwnedFd> {
    // The socket needs no close-on-exec flag, because this process executes no further program.
    let socket = rustix::net::socket(family, SocketType::STREAM, None)?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    Ok(socket)
}
