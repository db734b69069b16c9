//! The PID 1 of the `namespaces` backend, from its fork until the command runs. If any step fails, the launch fails.

use std::os::fd::OwnedFd;

use airlock_base::{Context, framing};
use rustix::thread::UnshareFlags;

use super::confine::{ConfinedInit, open_namespace};
use super::network;
use super::streams::has_input_file;
use crate::backend::linux::mounts::{CoveredMounts, prepare_mounts, verify_mounts};
use crate::backend::linux::preconditions::Preconditions;
use crate::backend::linux::seccomp::SeccompFilter;
use crate::error::with_namespace_advice;
use crate::launch::{Command, FdRole, Launch, SandboxFds, SetupError, SetupErrorKind};
use crate::process::first_process::{self, RunningSandbox};
use crate::process::limits::OomScore;
use crate::process::stdio::Stdio;
use crate::sys::SingleThread;

/// Runs a sandbox until it ends, and returns the exit status for PID 1. When PID 1 exits, the kernel kills every other
/// process of the sandbox, so returning early is always safe.
pub fn run(single_thread: &SingleThread, daemon: &OwnedFd, filter: &SeccompFilter) -> i32 {
    // These steps do not depend on the launch request, so they run while the daemon is still preparing it.
    let isolated = isolate_ipc_and_network(single_thread);
    let Ok(((launch, command), fds)) = framing::receive::<(Launch, Option<Command>)>(daemon) else {
        return libc::EXIT_FAILURE;
    };
    let builder = SandboxBuilder { single_thread, launch: &launch, filter };
    let mut result = match command {
        Some(command) => isolated.and_then(|daemon_fds| builder.launch_now(daemon_fds, command, fds)),
        None => builder.launch_as_spare(isolated.ok(), daemon),
    };
    if let Ok(sandbox) = &mut result {
        sandbox.monitor.reports_being_last = true;
    }
    first_process::report_and_monitor(daemon, result)
}

/// Returns the raw socket and the DNS sockets, which begin the list of descriptors to pass to the daemon.
fn isolate_ipc_and_network(single_thread: &SingleThread) -> Result<SandboxFds, SetupError> {
    first_process::detach_from_helper(c"airlock-spare")?;
    OomScore::open()?.raise()?;
    unshare(single_thread, UnshareFlags::NEWIPC, "IPC")?;
    unshare(single_thread, UnshareFlags::NEWNET, "network")?;
    network::bring_up_loopback().map_err(with_namespace_advice)?;
    network::open_privileged_sockets().map_err(with_namespace_advice)
}

fn unshare(single_thread: &SingleThread, namespace: UnshareFlags, name: &str) -> Result<(), SetupError> {
    single_thread
        .unshare(namespace)
        .context(format_args!("create the {name} namespace"))
        .map_err(with_namespace_advice)
}

struct SandboxBuilder<'a> {
    single_thread: &'a SingleThread,
    launch: &'a Launch,
    filter: &'a SeccompFilter,
}

impl SandboxBuilder<'_> {
    fn launch_now(
        &self,
        daemon_fds: SandboxFds,
        command: Command,
        command_fds: Vec<OwnedFd>,
    ) -> Result<RunningSandbox, SetupError> {
        let mut stdio = Stdio::new(&command, command_fds)?;
        self.build(daemon_fds, Some(&mut stdio), &mut Preconditions::disabled())?.start(command, stdio)
    }

    /// Builds the sandbox, waits for a command, and starts the command. `daemon_fds` is `None` if isolation has failed.
    ///
    /// The cause of a failure to build is not reported. The daemon then launches a new sandbox, which reports the cause
    /// if it fails too.
    fn launch_as_spare(
        &self,
        daemon_fds: Option<SandboxFds>,
        daemon: &OwnedFd,
    ) -> Result<RunningSandbox, SetupError> {
        let Some((init, command, stdio)) = self.build_and_wait(daemon_fds, daemon) else {
            let cause = "it was prepared for another command, or the host has changed since";
            return Err(SetupError::new("use a spare sandbox", cause).with_kind(SetupErrorKind::Outdated));
        };
        init.start(command, stdio)
    }

    fn build_and_wait(
        &self,
        daemon_fds: Option<SandboxFds>,
        daemon: &OwnedFd,
    ) -> Option<(ConfinedInit, Command, Stdio)> {
        let mut preconditions = Preconditions::start_recording().ok()?;
        let init = self.build(daemon_fds?, None, &mut preconditions).ok()?;
        if !preconditions.wait_and_check(daemon).ok()? {
            return None;
        }
        let (command, command_fds) = framing::receive(daemon).ok()?;
        let stdio = Stdio::new(&command, command_fds).ok()?;
        // An input file would have to be reopened, but the host's files are hidden by now.
        if has_input_file(&stdio.streams) {
            return None;
        }
        Some((init, command, stdio))
    }

    /// Builds the network and the mounts, and confines this process. A spare has no `stdio` yet.
    fn build(
        &self,
        mut daemon_fds: SandboxFds,
        stdio: Option<&mut Stdio>,
        preconditions: &mut Preconditions,
    ) -> Result<ConfinedInit, SetupError> {
        let launch = self.launch;
        unshare(self.single_thread, UnshareFlags::NEWNS, "mount")?;
        daemon_fds.push((FdRole::Namespace, open_namespace("user")?));
        daemon_fds.push((FdRole::Namespace, open_namespace("mnt")?));
        first_process::make_untraceable()?;
        daemon_fds.extend(network::open_listeners(&launch.listen)?);
        network::intercept_ranges(&launch.intercepted_ranges)?;

        let (pending_mounts, mount_fds) = prepare_mounts(&launch.plan, launch.tools.as_ref(), preconditions)?;
        daemon_fds.extend(mount_fds);
        // At this point the host's files are read-only, and are not yet covered by the sandbox's mounts.
        if let Some(stdio) = stdio {
            stdio.reopen_input_files()?;
        }
        let attached_mounts = pending_mounts.attach()?;
        preconditions.record_sandbox_mounts().context("read the sandbox's mountinfo")?;
        verify_mounts(&attached_mounts, CoveredMounts::Check)?;
        ConfinedInit::confine(launch, daemon_fds, self.filter, preconditions)
    }
}
