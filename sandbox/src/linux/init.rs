//! A sandbox's PID 1, from its birth until the command runs. Every step is mandatory.

use std::io;
use std::os::fd::OwnedFd;

use airlock_base::{Context, framing};
use rustix::fs::{Mode, OFlags};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};

use super::broker::{self, Broker, Locks};
use super::helper::NAMESPACE_ADVICE;
use super::premises::Premises;
use super::seccomp::Filter;
use super::{Family, SignalQueue, filesystem, landlock, mount, network, this_process, verify};
use crate::launch::{Command, Launch, Part, Parts, SetupError, SetupErrorKind};
use crate::process::command;
use crate::process::first::{leave_helper, make_untraceable, report, socket_line};
use crate::process::monitor::Monitor;
use crate::process::stdio::Stdio;
use crate::sys::SingleThread;

/// Runs the sandbox to its end and returns PID 1's own exit status. When PID 1 exits, the kernel
/// kills every other process of the sandbox, so returning early is always safe.
pub fn run(single: &SingleThread, daemon: &OwnedFd, filter: &Filter) -> i32 {
    let isolated = isolate(single);
    let Ok(((launch, command), fds)) = framing::receive::<(Launch, Option<Command>)>(daemon) else {
        return 1;
    };
    let started = match command {
        Some(command) => isolated.and_then(|parts| {
            let mut stdio = Stdio::new(fds)?;
            build(single, &launch, parts, filter, Some(&mut stdio), &mut Premises::default())?
                .start(command, stdio)
        }),
        None => build_ahead(single, daemon, &launch, isolated, filter)
            .and_then(|(built, command, stdio)| built.start(command, stdio)),
    };
    report(
        daemon,
        started.map(|(mut monitor, parts)| {
            monitor.outstays = true;
            (monitor, parts)
        }),
    )
}

fn isolate(single: &SingleThread) -> Result<Parts, SetupError> {
    leave_helper(c"airlock-spare")?;
    unshare(single, UnshareFlags::NEWIPC, "IPC")?;
    unshare(single, UnshareFlags::NEWNET, "network")?;
    network::raise_loopback()
        .and_then(|()| network::privileged_sockets())
        .map_err(|error| SetupError::from(error).advise(NAMESPACE_ADVICE))
}

/// Whatever fails here, the daemon builds another sandbox, and that one says what is wrong.
fn build_ahead(
    single: &SingleThread,
    daemon: &OwnedFd,
    launch: &Launch,
    isolated: Result<Parts, SetupError>,
    filter: &Filter,
) -> Result<(Confined, Command, Stdio), SetupError> {
    let attempt = || {
        let mut premises = Premises::begin().ok()?;
        let built = build(single, launch, isolated.ok()?, filter, None, &mut premises).ok()?;
        premises.hold_until(daemon).ok()?.then_some(())?;
        let (command, fds) = framing::receive(daemon).ok()?;
        // A file that is given for reading must be opened again, and the host's are out of sight by now.
        let stdio = Stdio::new(fds).ok().filter(|stdio| !super::has_input_file(&stdio.streams))?;
        Some((built, command, stdio))
    };
    let cause = "it does not suit this command, or the host as it is now";
    attempt().ok_or_else(|| SetupError {
        kind: SetupErrorKind::Outdated,
        ..SetupError::new("use a spare sandbox", cause)
    })
}

fn build(
    single: &SingleThread,
    launch: &Launch,
    mut parts: Parts,
    filter: &Filter,
    stdio: Option<&mut Stdio>,
    premises: &mut Premises,
) -> Result<Confined, SetupError> {
    unshare(single, UnshareFlags::NEWNS, "mount")?;
    parts.extend(
        [own_namespace("user")?, own_namespace("mnt")?].map(|namespace| (Part::Namespace, namespace)),
    );
    make_untraceable()?;
    parts.extend(network::listen(&launch.listen)?);
    network::catch(&launch.catch).context("set aside the addresses of allowed hosts")?;

    let (prepared, tool_socket) = filesystem::prepare(&launch.plan, launch.tools.as_ref(), premises)?;
    parts.extend(tool_socket.map(|socket| (Part::ToolSocket, socket)));
    stdio.map(Stdio::reopen_read_only).transpose()?;
    let attached = prepared.attach()?;
    premises.note_own_mounts().context("read the sandbox's mountinfo")?;
    verify::check(&attached, false)?;
    Confined::new(launch, parts, filter, premises)
}

/// A PID 1 that lacks only its command, and Landlock, whose rules must cover that command's streams.
pub struct Confined {
    parts: Parts,
    rules: Option<landlock::Rules>,
    socket_line: OwnedFd,
    signals: SignalQueue,
    broker: Option<Broker>,
}

impl Confined {
    /// The mounts must be in place.
    pub fn new(
        launch: &Launch,
        mut parts: Parts,
        filter: &Filter,
        premises: &mut Premises,
    ) -> Result<Self, SetupError> {
        for root in &launch.plan.guard.roots {
            parts.push((
                Part::GuardRoot,
                mount::locate(root).context(format_args!("open {root} in the sandbox"))?,
            ));
        }
        let rules = landlock::behind_mounts(&launch.plan, launch.tools.is_some(), premises)?;
        drop_capabilities().context("drop capabilities")?;
        filter.install()?;
        let broker =
            lock_broker(&launch.locks, &mut parts).context("pass on the calls for the agent's locks")?;
        Ok(Self {
            socket_line: socket_line(&mut parts)?,
            parts,
            rules,
            signals: Monitor::catch_children()?,
            broker,
        })
    }

    pub fn start(self, command: Command, mut stdio: Stdio) -> Result<(Monitor, Parts), SetupError> {
        let Self { mut parts, rules, socket_line, signals, broker } = self;
        this_process::set_name(c"airlock-init").context("name the sandbox's first process")?;
        stdio.reopen_devices()?;
        parts.extend(stdio.open_terminal()?.map(|master| (Part::Terminal, master)));
        rules.map(|rules| rules.enforce(&stdio)).transpose()?;
        // Its thread must be made after Landlock is enforced, to be confined like the rest of this process.
        broker.map(Broker::start).transpose()?;
        let pid = command::start(command, &stdio, &[])?;
        Ok((Monitor::new(pid, Family::Namespace, signals, stdio.release(), socket_line), parts))
    }
}

/// `None` also if something around Airlock has seccomp's one listener, as WSL and some containers do. The daemon then
/// gets no line, and tells the user when it matters.
fn lock_broker(patterns: &[String], parts: &mut Parts) -> io::Result<Option<Broker>> {
    let Some((locks, line)) = Locks::new(patterns)? else { return Ok(None) };
    let calls = match broker::install_listener(Locks::calls()) {
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => return Ok(None),
        installed => installed?,
    };
    parts.push((Part::LockLine, line));
    Ok(Some(Broker { calls, sockets: None, locks: Some(locks) }))
}

fn unshare(single: &SingleThread, namespace: UnshareFlags, name: &str) -> Result<(), SetupError> {
    let created = single.unshare(namespace).context(format_args!("create the {name} namespace"));
    created.map_err(|error| SetupError::from(error).advise(NAMESPACE_ADVICE))
}

pub fn own_namespace(name: &str) -> Result<OwnedFd, SetupError> {
    Ok(rustix::fs::open(format!("/proc/self/ns/{name}"), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
        .context(format_args!("open the sandbox's {name} namespace"))?)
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
