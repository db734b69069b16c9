//! How the helper forks on Linux: into namespaces, or a keeper.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use airlock_base::{Context, framing};
use rustix::process::{Signal, pidfd_send_signal};
use rustix::thread::UnshareFlags;

use super::id_map::IdMaps;
use super::seccomp::Filter;
use super::{bwrap, init, keeper, repair};
use crate::Backend;
use crate::launch::{Repairs, SetupError};
use crate::sys::{self, SingleThread};

pub(super) const NAMESPACE_ADVICE: &str = "this host restricts namespaces: on Ubuntu run `sudo airlock doctor --fix`; \
    elsewhere check the sysctls user.max_*_namespaces and kernel.unprivileged_userns_clone, \
    or the container's security profile";

pub(crate) struct Helper {
    single: SingleThread,
    maps: IdMaps,
    filter: Filter,
}

impl Helper {
    pub fn new() -> io::Result<Self> {
        // With SIGCHLD ignored the kernel reaps the children; the daemon watches them by pidfd.
        sys::reset_signals(&[libc::SIGCHLD, libc::SIGPIPE]);
        Ok(Self {
            single: SingleThread::check()?,
            maps: IdMaps::for_this_user()?,
            filter: Filter::compile()?,
        })
    }

    /// The new process first calls `close_rest`.
    pub fn start_sandbox(
        &self,
        backend: Backend,
        socket: OwnedFd,
        close_rest: impl FnOnce(),
    ) -> io::Result<()> {
        let (namespaces, operation) = match backend {
            Backend::Namespaces => {
                (UnshareFlags::NEWUSER | UnshareFlags::NEWPID, "create the user and PID namespaces")
            }
            _ => (UnshareFlags::empty(), "start the sandbox's keeper"),
        };
        let born = match self.single.fork_into(namespaces).context(operation) {
            Ok(None) => {
                close_rest();
                std::process::exit(match backend {
                    Backend::Namespaces => init::run(&self.single, &socket, &self.filter),
                    Backend::Bwrap => bwrap::run(socket),
                    _ => keeper::run(&self.single, &socket, &self.filter),
                })
            }
            Ok(Some((_, pidfd))) if namespaces.is_empty() => Ok(pidfd),
            // PID 1 is sent its plan only after this answer, so the maps are in place by then.
            Ok(Some((pid, pidfd))) => match self.maps.write(pid) {
                Ok(()) => Ok(pidfd),
                Err(error) => {
                    // It may be dead already; otherwise it also exits when the socket closes.
                    pidfd_send_signal(&pidfd, Signal::KILL).ok();
                    Err(error)
                }
            },
            Err(error) => Err(error.into()),
        };
        match born {
            Ok(pidfd) => framing::send(&socket, &Ok::<(), SetupError>(()), &[pidfd.as_fd()]),
            Err(error) if namespaces.is_empty() => framing::send(&socket, &Err::<(), SetupError>(error), &[]),
            Err(error) => framing::send(&socket, &Err::<(), _>(error.advise(NAMESPACE_ADVICE)), &[]),
        }
    }

    pub fn start_repair(&self, socket: &OwnedFd, paths: &Repairs, fds: &[OwnedFd]) -> io::Result<()> {
        match self.single.fork().context("start a process to protect paths again") {
            Ok(true) => {
                let answered = framing::send(socket, &repair::run(paths, fds), &[]);
                std::process::exit(i32::from(answered.is_err()))
            }
            Ok(false) => Ok(()),
            Err(error) => framing::send(socket, &Err::<(), SetupError>(error.into()), &[]),
        }
    }
}
