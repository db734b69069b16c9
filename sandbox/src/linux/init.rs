//! A sandbox's PID 1, from its birth until the command runs. Every step is mandatory.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};

use super::helper::NAMESPACE_ADVICE;
use super::seccomp::Filter;
use super::{Family, filesystem, landlock, network, verify};
use crate::launch::{During, Launch, Part, Parts, SetupError};
use crate::process::command;
use crate::process::first::{leave_helper, make_untraceable, report, socket_line};
use crate::process::monitor::Monitor;
use crate::process::stdio::Stdio;
use crate::sys::SingleThread;
use crate::wire;

/// Runs the sandbox to its end and returns PID 1's own exit status. When PID 1 exits, the kernel
/// kills every other process of the sandbox, so returning early is always safe.
pub fn run(single: &SingleThread, daemon: &OwnedFd, filter: &Filter) -> i32 {
    // These need nothing from the plan, and overlap with the daemon making it.
    let isolated = isolate(single);
    let Ok((launch, fds)) = wire::receive::<Launch>(daemon) else { return 1 };
    report(daemon, isolated.and_then(|sockets| build(single, launch, fds, sockets, filter)))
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
    let socket_line = socket_line(&mut parts)?;

    landlock::restrict(&launch.plan, launch.tools.is_some(), &stdio)?;
    drop_capabilities().during("drop capabilities")?;
    filter.install()?;

    let signals = Monitor::catch_children()?;
    let pid = command::start(launch.command, &stdio, &[])?;
    Ok((Monitor::new(pid, Family::Namespace, signals, stdio.release(), socket_line), parts))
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
