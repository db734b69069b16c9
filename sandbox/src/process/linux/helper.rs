//! The forks that the helper makes on Linux.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use airlock_base::{Context, framing};
use rustix::process::{Pid, Signal, pidfd_send_signal};
use rustix::thread::UnshareFlags;
use serde::Serialize;

use super::id_map::IdMaps;
use super::{bwrap, init, keeper};
use crate::backend::Backend;
use crate::backend::linux::mounts::{mount_grant, mount_versions, repair_mounts, update_masks};
use crate::backend::linux::seccomp::SeccompFilter;
use crate::error::{SetupError, with_namespace_advice};
use crate::launch::{GrantMount, MaskUpdate, RepairRequest};
use crate::sys::{self, SingleThread};
use crate::write_protocol::VersionMount;

/// The state that the helper prepares once, and that each of its children inherits.
pub struct Helper {
    single_thread: SingleThread,
    id_maps: IdMaps,
    filter: SeccompFilter,
}

impl Helper {
    pub fn new() -> io::Result<Self> {
        // With SIGCHLD ignored, the kernel reaps the helper's children. The daemon watches them through pidfds.
        sys::reset_signals(&[libc::SIGCHLD, libc::SIGPIPE]);
        Ok(Self {
            single_thread: SingleThread::check()?,
            id_maps: IdMaps::for_this_user()?,
            filter: SeccompFilter::compile()?,
        })
    }

    /// Forks a sandbox's first process, and sends its pidfd on `socket`. The new process first calls
    /// `close_parent_fds`, and then serves `socket`.
    pub fn start_sandbox(
        &self,
        backend: Backend,
        socket: OwnedFd,
        close_parent_fds: impl FnOnce(),
    ) -> io::Result<()> {
        let creates_namespaces = backend == Backend::Namespaces;
        let (namespaces, operation) = if creates_namespaces {
            (UnshareFlags::NEWUSER | UnshareFlags::NEWPID, "create the user and PID namespaces")
        } else {
            (UnshareFlags::empty(), "start the sandbox's keeper")
        };
        let result = match self.single_thread.fork_into(namespaces).context(operation) {
            Ok(None) => {
                close_parent_fds();
                std::process::exit(self.run_first_process(backend, socket))
            }
            // The daemon sends PID 1 its plan only after the response, so the id maps are in place by then.
            Ok(Some((pid, pidfd))) if creates_namespaces => self.write_id_maps(pid, pidfd),
            Ok(Some((_, pidfd))) => Ok(pidfd),
            Err(error) => Err(error.into()),
        };
        match result {
            Ok(pidfd) => framing::send(&socket, &Ok::<(), SetupError>(()), &[pidfd.as_fd()]),
            Err(error) => {
                let error = if creates_namespaces { with_namespace_advice(error) } else { error };
                framing::send(&socket, &Err::<(), _>(error), &[])
            }
        }
    }

    /// Forks a process that performs the repairs, and sends their outcomes on `socket`.
    pub fn start_repair(&self, socket: &OwnedFd, request: &RepairRequest, fds: &[OwnedFd]) -> io::Result<()> {
        self.respond_from_child(socket, || repair_mounts(&self.single_thread, request, fds))
    }

    /// Forks a process that applies `update`, and sends the result on `socket`.
    pub fn start_mask_update(
        &self,
        socket: &OwnedFd,
        update: &MaskUpdate,
        fds: &[OwnedFd],
    ) -> io::Result<()> {
        self.respond_from_child(socket, || update_masks(&self.single_thread, update, fds))
    }

    /// Forks a process that makes the `mounts`, and sends the result on `socket`.
    pub fn start_mounting_versions(
        &self,
        socket: &OwnedFd,
        mounts: &[VersionMount],
        fds: &[OwnedFd],
    ) -> io::Result<()> {
        self.respond_from_child(socket, || mount_versions(&self.single_thread, mounts, fds))
    }

    /// Forks a process that mounts `grant`, and sends the result on `socket`.
    pub fn start_mounting_grant(
        &self,
        socket: &OwnedFd,
        grant: &GrantMount,
        fds: &[OwnedFd],
    ) -> io::Result<()> {
        self.respond_with_fds(socket, || mount_grant(&self.single_thread, grant, fds).map(|fds| ((), fds)))
    }

    fn respond_from_child<T: Serialize>(
        &self,
        socket: &OwnedFd,
        work: impl FnOnce() -> Result<T, SetupError>,
    ) -> io::Result<()> {
        self.respond_with_fds(socket, || work().map(|value| (value, Vec::new())))
    }

    fn respond_with_fds<T: Serialize>(
        &self,
        socket: &OwnedFd,
        work: impl FnOnce() -> Result<(T, Vec<OwnedFd>), SetupError>,
    ) -> io::Result<()> {
        let is_child =
            match self.single_thread.fork().context("start a process to change the sandbox's mounts") {
                Ok(is_child) => is_child,
                Err(error) => return framing::send(socket, &Err::<(), SetupError>(error.into()), &[]),
            };
        if is_child {
            let (result, fds) =
                work().map_or_else(|error| (Err(error), Vec::new()), |(value, fds)| (Ok(value), fds));
            let sent = framing::send(socket, &result, &Vec::from_iter(fds.iter().map(AsFd::as_fd)));
            std::process::exit(if sent.is_ok() { libc::EXIT_SUCCESS } else { libc::EXIT_FAILURE });
        }
        Ok(())
    }

    /// Returns the exit status for the first process.
    fn run_first_process(&self, backend: Backend, daemon: OwnedFd) -> i32 {
        match backend {
            Backend::Namespaces => init::run(&self.single_thread, &daemon, &self.filter),
            Backend::Bwrap => bwrap::run_keeper(daemon),
            _ => keeper::run(&self.single_thread, &daemon, &self.filter),
        }
    }

    /// Returns `pidfd` on success, and kills the process on failure.
    fn write_id_maps(&self, pid: Pid, pidfd: OwnedFd) -> Result<OwnedFd, SetupError> {
        if let Err(error) = self.id_maps.write(pid) {
            // The signal may fail. The process is then dead already, or exits when its socket closes.
            pidfd_send_signal(&pidfd, Signal::KILL).ok();
            return Err(error.into());
        }
        Ok(pidfd)
    }
}
