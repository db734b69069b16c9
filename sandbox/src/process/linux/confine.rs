//! The steps that a PID 1 takes once its mounts are in place, with both the `namespaces` and the `bwrap` backend.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use airlock_base::{Context, IoError};
use rustix::fs::{Mode, OFlags};

use super::broker_setup::BrokerSetup;
use crate::backend::linux::capabilities::drop_capabilities;
use crate::backend::linux::landlock::LandlockRules;
use crate::backend::linux::preconditions::Preconditions;
use crate::backend::linux::seccomp::SeccompFilter;
use crate::broker::WriteHandler;
use crate::launch::{Command, FdRole, Launch, SandboxFds, SetupError};
use crate::process::command;
use crate::process::first_process::{self, RunningSandbox};
use crate::process::monitor::Monitor;
use crate::process::stdio::Stdio;
use crate::sys::linux::{ProcessSet, SignalQueue, mount};

/// A PID 1 that is ready for its command. Landlock is not enforced yet, because its rules must cover the command's
/// standard streams. Neither is the filter that must not apply to the broker's threads.
pub struct ConfinedInit {
    daemon_fds: SandboxFds,
    landlock: Option<LandlockRules>,
    socket_requests: OwnedFd,
    child_signals: SignalQueue,
    broker: BrokerSetup,
}

impl ConfinedInit {
    /// Drops this process's capabilities, and installs the common seccomp filter. The mounts must be in place.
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
        let landlock = LandlockRules::with_mounts(
            &launch.plan,
            launch.tools.as_ref(),
            launch.write_rules(),
            preconditions,
        )?;
        drop_capabilities().context("drop capabilities")?;
        // A thread that changed its user to make a mount has reset this to the value of `fs.suid_dumpable`.
        first_process::make_untraceable()?;
        filter.install()?;
        let broker = BrokerSetup::new(launch, None, &mut daemon_fds)?;
        let socket_requests = first_process::open_socket_requests(&mut daemon_fds)?;
        let child_signals = Monitor::catch_child_signals()?;
        Ok(Self { daemon_fds, landlock, socket_requests, child_signals, broker })
    }

    /// Starts the broker, confines this thread as the command is to be confined, and starts `command`.
    pub fn start(self, command: Command, mut stdio: Stdio) -> Result<RunningSandbox, SetupError> {
        let Self { mut daemon_fds, landlock, socket_requests, child_signals, broker } = self;
        first_process::set_name(c"airlock-init")?;
        stdio.reopen_devices()?;
        if let Some(master) = stdio.replace_terminal()? {
            daemon_fds.push((FdRole::Terminal, master));
        }
        let namespaces = daemon_fds.iter().filter(|(role, _)| *role == FdRole::Namespace);
        let namespaces: Vec<BorrowedFd<'_>> = namespaces.map(|(_, fd)| fd.as_fd()).collect();
        let (broker, filter) = broker.confine(&mut stdio, &namespaces)?;
        let recorder = broker.writes.as_ref().map(WriteHandler::recorder);
        // Landlock and seccomp apply to the calling thread and to later threads, so the broker's thread starts first.
        let broker = filter.has_listener().then(|| broker.start()).transpose()?;
        if let Some(landlock) = landlock {
            landlock.enforce(&stdio.streams)?;
        }
        if let Some((listener, broker)) = filter.install()?.zip(broker.as_ref()) {
            broker.serve(listener);
        }
        let pid = command::spawn(command, &stdio, &[])?;
        let mut monitor =
            Monitor::new(pid, ProcessSet::Namespace, child_signals, stdio.close_streams(), socket_requests);
        monitor.recorder = recorder;
        monitor.grants = broker.map(|broker| broker as _);
        Ok(RunningSandbox { monitor, daemon_fds })
    }
}

/// Opens the namespace of this process that is called `name` in `/proc/self/ns`.
pub fn open_namespace(name: &str) -> Result<OwnedFd, IoError> {
    rustix::fs::open(format!("/proc/self/ns/{name}"), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
        .context(format_args!("open the sandbox's {name} namespace"))
}
