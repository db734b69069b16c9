//! The steps that a PID 1 takes once its mounts are in place, with both the `namespaces` and the `bwrap` backend.

use std::io;
use std::os::fd::OwnedFd;

use airlock_base::{Context, IoError};
use rustix::fs::{Mode, OFlags};

use crate::backend::linux::capabilities::drop_capabilities;
use crate::backend::linux::landlock::LandlockRules;
use crate::backend::linux::preconditions::Preconditions;
use crate::backend::linux::seccomp::SeccompFilter;
use crate::broker::{self, Broker, LockHandler};
use crate::launch::{Command, FdRole, Launch, SandboxFds, SetupError};
use crate::process::command;
use crate::process::first_process::{self, RunningSandbox};
use crate::process::monitor::Monitor;
use crate::process::stdio::Stdio;
use crate::sys::linux::{ProcessSet, SignalQueue, mount};

/// A PID 1 that is ready for its command. Only Landlock is not enforced yet, because its rules must cover the command's
/// standard streams.
pub struct ConfinedInit {
    daemon_fds: SandboxFds,
    landlock: Option<LandlockRules>,
    socket_requests: OwnedFd,
    child_signals: SignalQueue,
    broker: Option<Broker>,
}

impl ConfinedInit {
    /// Drops this process's capabilities, and installs its seccomp filters. The mounts must be in place.
    pub fn confine(
        launch: &Launch,
        mut daemon_fds: SandboxFds,
        filter: &SeccompFilter,
        preconditions: &mut Preconditions,
    ) -> Result<Self, SetupError> {
        for root in &launch.plan.guard.roots {
            let fd = mount::open_path(root).context(format_args!("open {root} in the sandbox"))?;
            daemon_fds.push((FdRole::GuardRoot, fd));
        }
        let landlock = LandlockRules::with_mounts(&launch.plan, launch.tools.as_ref(), preconditions)?;
        drop_capabilities().context("drop capabilities")?;
        filter.install()?;
        let broker = create_lock_broker(&launch.lock_patterns, &mut daemon_fds)
            .context("pass on the calls for the agent's locks")?;
        let socket_requests = first_process::open_socket_requests(&mut daemon_fds)?;
        let child_signals = Monitor::catch_child_signals()?;
        Ok(Self { daemon_fds, landlock, socket_requests, child_signals, broker })
    }

    /// Enforces Landlock, and starts `command`.
    pub fn start(self, command: Command, mut stdio: Stdio) -> Result<RunningSandbox, SetupError> {
        let Self { mut daemon_fds, landlock, socket_requests, child_signals, broker } = self;
        first_process::set_name(c"airlock-init")?;
        stdio.reopen_devices()?;
        if let Some(master) = stdio.replace_terminal()? {
            daemon_fds.push((FdRole::Terminal, master));
        }
        if let Some(landlock) = landlock {
            landlock.enforce(&stdio.streams)?;
        }
        // Landlock applies only to the calling thread and to later threads, so the broker's thread must start after it.
        if let Some(broker) = broker {
            broker.start()?;
        }
        let pid = command::spawn(command, &stdio, &[])?;
        let monitor =
            Monitor::new(pid, ProcessSet::Namespace, child_signals, stdio.close_streams(), socket_requests);
        Ok(RunningSandbox { monitor, daemon_fds })
    }
}

/// Returns `None` if no lock calls need intercepting or can be intercepted.
///
/// Interception is impossible if a parent process already has the one seccomp listener, as under WSL and in some
/// containers. The daemon then gets no [`FdRole::LockRequests`], and warns the user when that matters.
fn create_lock_broker(patterns: &[String], daemon_fds: &mut SandboxFds) -> io::Result<Option<Broker>> {
    let Some((locks, daemon_end)) = LockHandler::new(patterns)? else { return Ok(None) };
    let listener = match broker::install_listener(LockHandler::intercepted_calls()) {
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => return Ok(None),
        result => result?,
    };
    daemon_fds.push((FdRole::LockRequests, daemon_end));
    Ok(Some(Broker { listener, sockets: None, locks: Some(locks) }))
}

/// Opens the namespace of this process that is called `name` in `/proc/self/ns`.
pub fn open_namespace(name: &str) -> Result<OwnedFd, IoError> {
    rustix::fs::open(format!("/proc/self/ns/{name}"), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
        .context(format_args!("open the sandbox's {name} namespace"))
}
