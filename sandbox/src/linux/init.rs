//! A sandbox's PID 1, from its birth until the command runs. Every step is mandatory.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};

use super::helper::NAMESPACE_ADVICE;
use super::monitor::{Monitor, Reach};
use super::seccomp::Filter;
use super::stdio::Stdio;
use super::{command, filesystem, landlock, network, verify};
use crate::launch::{During, Launch, Part, Parts, Ready, SetupError};
use crate::sys::{self, SingleThread};
use crate::wire;

/// Runs the sandbox to its end and returns PID 1's own exit status. When PID 1 exits, the kernel
/// kills every other process of the sandbox, so returning early is always safe.
pub fn run(single: &SingleThread, daemon: &OwnedFd, filter: &Filter) -> i32 {
    // These need nothing from the plan, and overlap with the daemon making it.
    let isolated = isolate(single);
    let Ok((launch, fds)) = wire::receive::<Launch>(daemon) else { return 1 };
    report(daemon, isolated.and_then(|sockets| build(single, launch, fds, sockets, filter)))
}

/// Tells the daemon how the launch went, and watches the command to its end. Returns an exit status.
pub fn report(daemon: &OwnedFd, launched: Result<(Monitor, Parts), SetupError>) -> i32 {
    let outcome = match launched {
        Ok((monitor, parts)) => {
            let (ready, fds): (Ready, Vec<OwnedFd>) = parts.into_iter().unzip();
            let borrowed: Vec<BorrowedFd<'_>> = fds.iter().map(AsFd::as_fd).collect();
            let sent = wire::send(daemon, &Ok::<_, SetupError>(ready), &borrowed);
            drop(fds);
            sent.and_then(|()| monitor.run(daemon))
        }
        Err(error) => wire::send(daemon, &Err::<Ready, _>(error), &[]),
    };
    i32::from(outcome.is_err())
}

fn isolate(single: &SingleThread) -> Result<Parts, SetupError> {
    leave_helper(c"airlock-init")?;
    unshare(single, UnshareFlags::NEWIPC, "IPC")?;
    unshare(single, UnshareFlags::NEWNET, "network")?;
    network::raise_loopback()
        .and_then(|()| network::privileged_sockets())
        .map_err(|error| error.advise(NAMESPACE_ADVICE))
}

fn build(
    single: &SingleThread,
    launch: Launch,
    fds: Vec<OwnedFd>,
    mut parts: Parts,
    filter: &Filter,
) -> Result<(Monitor, Parts), SetupError> {
    unshare(single, UnshareFlags::NEWNS, "mount")?;
    parts.extend(
        [own_namespace("user")?, own_namespace("mnt")?].map(|namespace| (Part::Namespace, namespace)),
    );
    make_untraceable()?;
    parts.extend(network::listen(&launch.listen)?);
    network::catch(&launch.catch).during("set aside the addresses of allowed hosts")?;

    let mut stdio = Stdio::new(fds)?;
    let (prepared, tool_socket) = filesystem::prepare(&launch.plan, launch.tools.as_ref())?;
    parts.extend(tool_socket.map(|socket| (Part::ToolSocket, socket)));
    stdio.reopen_read_only()?;
    let attached = prepared.attach()?;
    verify::check(&attached, false)?;
    confine_and_start(launch, stdio, parts, filter)
}

/// The last steps of a PID 1, once its mounts are in place.
pub fn confine_and_start(
    launch: Launch,
    mut stdio: Stdio,
    mut parts: Parts,
    filter: &Filter,
) -> Result<(Monitor, Parts), SetupError> {
    stdio.reopen_devices()?;
    parts.extend(stdio.open_terminal()?.map(|master| (Part::Terminal, master)));
    let socket_line = network::socket_line(&mut parts)?;

    landlock::restrict(&launch.plan, launch.tools.is_some(), &stdio)?;
    drop_capabilities().during("drop capabilities")?;
    filter.install()?;

    let signals = Monitor::catch_children()?;
    let pid = command::start(launch.command, &stdio)?;
    Ok((Monitor::new(pid, Reach::Namespace, signals, stdio.release(), socket_line), parts))
}

/// From here on no other process of the user, inside or outside, can trace this one.
pub fn make_untraceable() -> Result<(), SetupError> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .during("make the sandbox's first process untraceable")
}

/// The helper's standard input is its line to the daemon, and its standard error is the daemon's log.
pub fn leave_helper(name: &CStr) -> Result<(), SetupError> {
    rustix::thread::set_name(name).during("name the sandbox's first process")?;
    sys::reset_signals(&[libc::SIGPIPE, libc::SIGTTOU]);
    let close = || {
        let (closed, _) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
        rustix::stdio::dup2_stdin(&closed)?;
        rustix::stdio::dup2_stdout(&closed)?;
        rustix::stdio::dup2_stderr(&closed)
    };
    close().during("close the helper's descriptors")?;
    rustix::process::setsid().map(drop).during("start a new session")
}

fn unshare(single: &SingleThread, namespace: UnshareFlags, name: &str) -> Result<(), SetupError> {
    let created = single.unshare(namespace).during(format_args!("create the {name} namespace"));
    created.map_err(|error| error.advise(NAMESPACE_ADVICE))
}

pub fn own_namespace(name: &str) -> Result<OwnedFd, SetupError> {
    rustix::fs::open(format!("/proc/self/ns/{name}"), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
        .during(format_args!("open the sandbox's {name} namespace"))
}

/// With an empty bounding set, not even root regains a capability by executing a program. A process that may not
/// empty that set is kept from gaining any by `no_new_privs`.
pub fn drop_capabilities() -> io::Result<()> {
    let may_empty = rustix::thread::capabilities(None)?.effective.contains(CapabilitySet::SETPCAP);
    for bit in (0..u64::BITS).filter(|_| may_empty) {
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
