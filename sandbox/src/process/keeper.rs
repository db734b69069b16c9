//! The keeper: the first process of a sandbox that has no namespaces. The keeper stays outside the sandbox, creates the
//! sandbox's folders and listeners, and finally ends all the sandbox's processes.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::sync::Arc;

use airlock_base::{Context, IoError, framing};
use rustix::process::Pid;

use super::first_process::{self, RunningSandbox};
use super::monitor::{ChangeRecorder, Monitor};
use super::stdio::Stdio;
use crate::backend::Backend;
use crate::backend::airlock_folder::AirlockFolder;
use crate::backend::relocation::{Relocation, Replacement};
use crate::launch::{AIRLOCK_FOLDER, Command, FdRole, Launch, SandboxFds, SetupError};
use crate::sys::os::ProcessSet;

/// Everything that the keeper prepares before the command is confined and started.
pub struct KeeperSetup {
    pub stdio: Stdio,
    /// The descriptors to pass to the daemon.
    pub daemon_fds: SandboxFds,
    pub airlock_folder: AirlockFolder,
    pub relocation: Relocation,
    /// Maps each port that the daemon serves, including the proxy's, to the host port on which it really listens.
    pub port_map: BTreeMap<u16, u16>,
    /// Set once a write broker has been created.
    pub recorder: Option<Arc<dyn ChangeRecorder>>,
}

/// Runs a sandbox until it ends, and returns the keeper's exit status.
///
/// `start_command` is the part that differs between operating systems. It confines and starts the command, and returns
/// the command's process id and the set of the sandbox's processes.
pub fn run(
    daemon: &OwnedFd,
    start_command: impl FnOnce(Launch, Command, &mut KeeperSetup) -> Result<(Pid, ProcessSet), SetupError>,
) -> i32 {
    // An error here is reported only after the launch request, because the daemon reads no response before that.
    let detached =
        first_process::detach_from_helper(c"airlock-keeper").and_then(|()| first_process::make_untraceable());
    let Ok(((launch, mut command), fds)) = framing::receive::<(Launch, Command)>(daemon) else {
        return libc::EXIT_FAILURE;
    };
    let launch_sandbox = || {
        detached?;
        let mut setup = KeeperSetup::new(&launch, &mut command, fds)?;
        let socket_requests = first_process::open_socket_requests(&mut setup.daemon_fds)?;
        let child_signals = Monitor::catch_child_signals()?;
        let (pid, processes) = start_command(launch, command, &mut setup)?;
        let mut monitor =
            Monitor::new(pid, processes, child_signals, setup.stdio.close_streams(), socket_requests);
        monitor.recorder = setup.recorder;
        Ok(RunningSandbox { monitor, daemon_fds: setup.daemon_fds })
    };
    first_process::report_and_monitor(daemon, launch_sandbox())
}

impl KeeperSetup {
    /// Also rewrites `command` to use the new folders and listeners.
    fn new(launch: &Launch, command: &mut Command, fds: Vec<OwnedFd>) -> Result<Self, SetupError> {
        let stdio = Stdio::new(command, fds)?;
        let scratch = launch.scratch()?;
        let operation = format!("fill {scratch}");
        let airlock_folder = AirlockFolder::create(&launch.plan, scratch).context(&operation)?;
        let relocation =
            Relocation::create(&launch.plan, scratch, launch.support.backend).context(&operation)?;

        let mut daemon_fds = SandboxFds::new();
        if let Some(tools) = &launch.tools {
            let socket = airlock_folder.install_tools(tools).context(&operation)?;
            symlink(&tools.program, airlock_folder.program_path()).context(&operation)?;
            airlock_folder.keep_tools_on_path(&mut command.env).context(&operation)?;
            daemon_fds.push((FdRole::ToolSocket, socket));
        }
        let mut replacements = vec![Replacement::new(AIRLOCK_FOLDER, airlock_folder.path.as_os_str())];
        let mut setup =
            Self { stdio, daemon_fds, airlock_folder, relocation, port_map: BTreeMap::new(), recorder: None };
        replacements.extend(setup.open_listeners(launch)?);
        setup.relocation.apply(&mut command.argv, &mut command.env, &replacements);
        if let Some(master) = setup.stdio.replace_terminal()? {
            setup.daemon_fds.push((FdRole::Terminal, master));
        }
        Ok(setup)
    }

    /// Opens a listener on a free host port for each requested address. Returns the replacement that points the
    /// command's proxy URLs at the proxy's real address.
    fn open_listeners(&mut self, launch: &Launch) -> Result<Option<Replacement>, IoError> {
        let Some((proxy_address, local_addresses)) = launch.listen.split_first() else { return Ok(None) };
        let host_port = self.listen(proxy_address.port(), FdRole::Proxy)?;
        // Only the `landlock` backend has a broker, which can redirect connections for a local port to another port.
        if launch.support.backend == Backend::Landlock {
            for address in local_addresses.iter().filter(|address| address.is_ipv4()) {
                self.listen(address.port(), FdRole::LocalPort(address.port()))?;
            }
        }
        Ok(Some(Replacement::new(
            format!("@{proxy_address}"),
            format!("@{}:{host_port}", Ipv4Addr::LOCALHOST),
        )))
    }

    /// Opens the listener that replaces `sandbox_port`, and returns its host port.
    fn listen(&mut self, sandbox_port: u16, role: FdRole) -> Result<u16, IoError> {
        let operation = "listen on the host's loopback";
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context(operation)?;
        let host_port = listener.local_addr().context(operation)?.port();
        self.port_map.insert(sandbox_port, host_port);
        self.daemon_fds.push((role, listener.into()));
        Ok(host_port)
    }
}
