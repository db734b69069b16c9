//! A sandbox's PID 1, from its birth until the command runs. Every step is mandatory.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};

use super::helper::NAMESPACE_ADVICE;
use super::monitor::Monitor;
use super::seccomp::Filter;
use super::stdio::Stdio;
use super::{command, filesystem, landlock, network, verify};
use crate::launch::{During, Launch, Ready, SetupError};
use crate::sys::{self, SingleThread};
use crate::wire;

/// Runs the sandbox to its end and returns PID 1's own exit status. When PID 1 exits, the kernel
/// kills every other process of the sandbox, so returning early is always safe.
pub fn run(single: &SingleThread, daemon: &OwnedFd, filter: &Filter) -> i32 {
    // These need nothing from the plan, and overlap with the daemon making it.
    let isolated = isolate(single);
    let Ok((launch, stdio)) = wire::receive::<Launch>(daemon) else { return 1 };
    let outcome = match isolated.and_then(|sockets| build(single, launch, stdio, sockets, filter)) {
        Ok((monitor, ready, fds)) => {
            let borrowed: Vec<BorrowedFd<'_>> = fds.iter().map(AsFd::as_fd).collect();
            let sent = wire::send(daemon, &Ok::<_, SetupError>(ready), &borrowed);
            drop(fds);
            sent.and_then(|()| monitor.run(daemon))
        }
        Err(error) => wire::send(daemon, &Err::<Ready, _>(error), &[]),
    };
    i32::from(outcome.is_err())
}

fn isolate(single: &SingleThread) -> Result<(Vec<OwnedFd>, OwnedFd), SetupError> {
    rustix::thread::set_name(c"airlock-init").during("name PID 1")?;
    leave_helper().during("close the helper's descriptors")?;
    rustix::process::setsid().during("start a new session")?;
    unshare(single, UnshareFlags::NEWIPC, "IPC")?;
    unshare(single, UnshareFlags::NEWNET, "network")?;
    network::raise_loopback()
        .and_then(|()| network::fixed_sockets())
        .map_err(|error| error.advise(NAMESPACE_ADVICE))
}

fn build(
    single: &SingleThread,
    launch: Launch,
    stdio: Vec<OwnedFd>,
    (fixed_sockets, socket_line): (Vec<OwnedFd>, OwnedFd),
    filter: &Filter,
) -> Result<(Monitor, Ready, Vec<OwnedFd>), SetupError> {
    unshare(single, UnshareFlags::NEWNS, "mount")?;
    let mut for_daemon = vec![own_namespace("user")?, own_namespace("mnt")?];
    // From here on no other process of the user, inside or outside, can trace this one.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).during("make PID 1 untraceable")?;
    let (listening, listeners) = network::listen(&launch.listen)?;
    for_daemon.extend(fixed_sockets.into_iter().chain(listeners));
    network::catch(&launch.catch).during("set aside the addresses of allowed hosts")?;

    let mut stdio = Stdio::new(stdio)?;
    let (prepared, tool_socket) = filesystem::prepare(&launch.plan, launch.tools.as_ref())?;
    for_daemon.extend(tool_socket);
    stdio.reopen_read_only()?;
    let attached = prepared.attach()?;
    verify::check(&attached)?;
    stdio.reopen_devices()?;
    for_daemon.extend(stdio.open_terminal()?);

    landlock::restrict(&launch.plan, launch.tools.is_some(), &stdio)?;
    drop_capabilities().during("drop capabilities")?;
    filter.install()?;

    let signals = Monitor::catch_children()?;
    let pid = command::start(launch.command, &stdio)?;
    Ok((Monitor::new(pid, signals, stdio.release(), socket_line), Ready { listening }, for_daemon))
}

/// The helper's standard input is its line to the daemon, and its standard error is the daemon's log.
fn leave_helper() -> io::Result<()> {
    sys::reset_signals(&[libc::SIGPIPE, libc::SIGTTOU]);
    let (closed, _) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
    rustix::stdio::dup2_stdin(&closed)?;
    rustix::stdio::dup2_stdout(&closed)?;
    Ok(rustix::stdio::dup2_stderr(&closed)?)
}

fn unshare(single: &SingleThread, namespace: UnshareFlags, name: &str) -> Result<(), SetupError> {
    let created = single.unshare(namespace).during(format_args!("create the {name} namespace"));
    created.map_err(|error| error.advise(NAMESPACE_ADVICE))
}

fn own_namespace(name: &str) -> Result<OwnedFd, SetupError> {
    rustix::fs::open(format!("/proc/self/ns/{name}"), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
        .during(format_args!("open the sandbox's {name} namespace"))
}

/// With an empty bounding set, not even root regains a capability by executing a program.
fn drop_capabilities() -> io::Result<()> {
    for bit in 0..u64::BITS {
        match rustix::thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            // Past the last capability that this kernel knows.
            Err(rustix::io::Errno::INVAL) if bit > 0 => break,
            other => other?,
        }
    }
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    Ok(rustix::thread::set_no_new_privs(true)?)
}
