//! The engine's first process. It builds the engine's sandbox, starts Podman there, and serves it from threads.
//!
//! When this process exits, the kernel kills Podman and every container, and removes their mounts and networks.

use std::convert::Infallible;
use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use airlock_base::{AbsPath, Context, framing};
use airlock_layer::children;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::Mode;
use rustix::mount::MountAttrFlags;
use rustix::process::{Pid, Signal, pidfd_send_signal, set_parent_process_death_signal, setrlimit};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::ports::Ports;
use super::session_files::SessionFiles;
use super::workspace::Workspace;
use super::{api, network, podman, root};
use crate::backend::linux::mounts::fd_path;
use crate::containers::ids::{fork_and_map, wait_for};
use crate::containers::programs::Installation;
use crate::containers::protocol::{EngineEnd, EngineLaunch, EngineReport, FromEngine};
use crate::containers::store::{Slot, remove_if_present};
use crate::error::SetupError;
use crate::process::first_process;
use crate::process::limits::OomScore;
use crate::sys::SingleThread;
use crate::sys::linux::mount::{self, DetachedMount};
use crate::sys::linux::{SeccompListener, restrict_mounts};

/// The most namespaces of each kind. The user's other sessions need some too.
const MAX_NAMESPACES: u32 = 1024;
const OPERATION: &str = "start the container engine";

pub struct Init<'a> {
    pub single_thread: SingleThread,
    pub daemon: &'a OwnedFd,
    pub launch: EngineLaunch,
    pub installation: Installation,
    pub slot: &'a Slot,
    pub cgroups: Vec<OwnedFd>,
    pub api_listener: OwnedFd,
}

/// PID 1 of Podman's namespaces.
struct PodmanProcess {
    pid: Pid,
    pidfd: OwnedFd,
    /// The process executes Podman when it gets a message here.
    connection: UnixStream,
}

impl Init<'_> {
    /// Runs the engine until it ends, and returns the exit status for this process.
    pub fn run(self, files: SessionFiles) -> i32 {
        let daemon = self.daemon;
        let report = self.run_engine(files).unwrap_or_else(EngineReport::from);
        framing::send(daemon, &FromEngine::Ended(report), &[]).is_err().into()
    }

    fn run_engine(self, mut files: SessionFiles) -> Result<EngineReport, SetupError> {
        self.take_session_limits()?;
        let host_root = mount::open_path("/".as_ref()).context(OPERATION)?;
        restrict_mounts(host_root.as_fd(), MountAttrFlags::empty())
            .context("make the engine's mounts private")?;
        drop(host_root);
        let temporary = self.slot.reset_temporary().context("empty the engine's temporary folder")?;
        let changes = DetachedMount::bind(&self.slot.temporary(), mount::WRITABLE).context(OPERATION)?;
        let session_workspace = files.workspace.take();
        let workspace_path = session_workspace.as_ref().map(|_| &self.launch.workspace);
        // This process keeps Podman's listener open, so that a request waits for the engine's end if Podman has exited.
        let listeners = root::enter(files, workspace_path, self.slot, &self.installation)?;
        limit_namespaces().context("limit the containers' namespaces")?;

        let podman = self.fork_podman(&listeners.podman)?;
        first_process::make_untraceable()?;
        let (ended, first_end) = mpsc::channel();
        self.serve_network(&podman, &ended)?;
        let mut workspace = None;
        if let Some((session, listener)) = session_workspace.zip(listeners.workspace) {
            let shared = workspace.insert(Arc::new(Workspace::new(
                session,
                changes,
                self.installation.ids.engine_root(),
            )?));
            let [hiding, serving] = [shared.clone(), shared.clone()];
            spawn(&ended, move || hiding.follow_mounts())?;
            spawn(&ended, move || serving.serve(&listener))?;
        }
        // Podman needs an overlay of its own, to inspect the sources of a container's mounts.
        let overlay = workspace.as_ref().map(|workspace| workspace.create_overlay("")).transpose()?;
        let clients = UnixListener::from(self.api_listener);
        spawn(&ended, move || Ok(api::serve(&clients).context("relay the container engine's API")?))?;
        spawn(&ended, || Ok(api::health::serve().context("run the containers' health checks")?))?;
        for (fd, end) in [(self.daemon, EngineEnd::Requested), (&podman.pidfd, EngineEnd::Exited)] {
            let fd = fd.try_clone().context(OPERATION)?;
            spawn(&ended, move || wait_until_readable(&fd).and(Err(end)))?;
        }
        framing::send(&podman.connection, &(), &Vec::from_iter(overlay.iter().map(AsFd::as_fd)))
            .context(OPERATION)?;
        if let Ok((Err(error), _)) = framing::receive::<Result<(), SetupError>>(&podman.connection) {
            return Err(error);
        }

        let end =
            first_end.recv().map_err(|cause| SetupError::new("wait for the container engine", cause))?;
        pidfd_send_signal(&podman.pidfd, Signal::KILL).context("end the containers")?;
        wait_for(podman.pid)?;
        let clean_up = || {
            let discarded = workspace.map_or(Ok(Vec::new()), |workspace| workspace.finish())?;
            let temporary = OwnedFd::from(temporary);
            children(&AbsPath::from_root(fd_path(&temporary)))?
                .iter()
                .try_for_each(remove_if_present)
                .map(|()| discarded)
        };
        match (clean_up().context("remove the containers' temporary files"), end) {
            (Ok(discarded), end) => Ok(EngineReport { end, discarded }),
            (Err(error), EngineEnd::Requested) => Err(error.into()),
            // The cause of the end matters more. The next engine removes the files.
            (Err(_), end) => Ok(EngineReport { end, discarded: Vec::new() }),
        }
    }

    /// Everything that this process starts inherits these limits.
    fn take_session_limits(&self) -> Result<(), SetupError> {
        first_process::set_name(c"airlock-engine")?;
        set_parent_process_death_signal(Some(Signal::KILL)).context(OPERATION)?;
        rustix::process::setsid().context(OPERATION)?;
        rustix::process::umask(Mode::from_raw_mode(0o022));
        OomScore::open()?.raise()?;
        for cgroup in &self.cgroups {
            rustix::io::write(cgroup, b"0").context("join the session's cgroup")?;
        }
        self.launch.inherited.apply_scheduling().context("take over the session's cores and niceness")?;
        for (resource, limit) in self.launch.inherited.attainable_limits() {
            setrlimit(resource, limit).context("take over the session's limits")?;
        }
        Ok(())
    }

    /// Also moves this process into the child's network. The kernel locks the mounts that it copies into a new user
    /// namespace, so Podman can neither remove them nor make them writable.
    fn fork_podman(&self, api_listener: &UnixListener) -> Result<PodmanProcess, SetupError> {
        let (connection, child_end) = UnixStream::pair().context(OPERATION)?;
        let api_listener = api_listener.as_fd().try_clone_to_owned().context(OPERATION)?;
        let log = io::stderr().as_fd().try_clone_to_owned().context(OPERATION)?;
        let namespaces = UnshareFlags::NEWPID
            | UnshareFlags::NEWNS
            | UnshareFlags::NEWNET
            | UnshareFlags::NEWIPC
            | UnshareFlags::NEWUTS;
        // Once the child has changed its user, its namespaces can no longer be opened.
        let map_and_join = |pid| {
            self.installation.ids.map_engine_ids(pid)?;
            let network = fs::File::open(format!("/proc/{pid}/ns/net"));
            let join = |file: fs::File| {
                Ok(move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network))?)
            };
            Ok(network.and_then(join).context("join the containers' network")?)
        };
        match fork_and_map(&self.single_thread, namespaces, map_and_join)? {
            Some((pid, pidfd)) => Ok(PodmanProcess { pid, pidfd, connection }),
            None => {
                drop(connection);
                let Err(error) = podman::exec(api_listener, log, &child_end);
                // If init is gone, there is nobody to tell.
                framing::send(&child_end, &Err::<(), _>(error), &[]).ok();
                std::process::exit(libc::EXIT_FAILURE)
            }
        }
    }

    /// Passes the sockets in Podman's network to the daemon, and starts the threads that serve that network.
    fn serve_network(&self, podman: &PodmanProcess, ended: &Sender<EngineEnd>) -> Result<(), SetupError> {
        let (result, mut fds) =
            framing::receive::<Result<(), SetupError>>(&podman.connection).context(OPERATION)?;
        result?;
        let listen_calls =
            fds.pop().ok_or_else(|| SetupError::new(OPERATION, "there is no seccomp listener"))?;
        let sockets = network::set_up()?;
        let (socket_requests, daemon_socket_requests) = UnixStream::pair().context(OPERATION)?;
        let (port_requests, daemon_port_requests) = UnixStream::pair().context(OPERATION)?;
        let connections = [daemon_socket_requests.as_fd(), daemon_port_requests.as_fd()];
        let fds: Vec<BorrowedFd<'_>> = sockets.iter().map(AsFd::as_fd).chain(connections).collect();
        framing::send(self.daemon, &FromEngine::Network, &fds).context(OPERATION)?;

        let serve_sockets = move || network::serve_socket_requests(&socket_requests.into());
        std::thread::Builder::new().spawn(serve_sockets).context(OPERATION)?;
        let failed = |cause| EngineEnd::from(SetupError::new("forward the containers' ports", cause));
        let ports = Arc::new(Ports::new(port_requests.into()).context("watch the containers' ports")?);
        let (same_ports, listen_calls) = (ports.clone(), SeccompListener::from(listen_calls));
        spawn(ended, move || ports.serve_listen_calls(&listen_calls).map_err(failed))?;
        spawn(ended, move || same_ports.follow_closed_sockets().map_err(failed))
    }
}

/// The limits of this user namespace also apply to every namespace beneath it.
fn limit_namespaces() -> io::Result<()> {
    let set = |kind: &str, count: u32| {
        fs::write(format!("/proc/sys/user/max_{kind}_namespaces"), count.to_string())
    };
    // In a cgroup namespace, a container could mount the session's cgroup, and raise its limits.
    set("cgroup", 0)?;
    ["ipc", "mnt", "net", "pid", "user"].into_iter().try_for_each(|kind| set(kind, MAX_NAMESPACES))
}

/// Runs `task` on a thread. When the task returns or panics, the engine ends.
fn spawn(
    ended: &Sender<EngineEnd>,
    task: impl FnOnce() -> Result<Infallible, EngineEnd> + Send + 'static,
) -> Result<(), SetupError> {
    let ended = ended.clone();
    let run = move || {
        let panicked = |_| Err(SetupError::new("serve the container engine", "a thread has panicked").into());
        let Err(end) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(task)).unwrap_or_else(panicked);
        // Only the first end is received.
        ended.send(end).ok();
    };
    Ok(std::thread::Builder::new().spawn(run).map(drop).context(OPERATION)?)
}

fn wait_until_readable(fd: &OwnedFd) -> Result<(), EngineEnd> {
    let polled = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(fd, PollFlags::IN)], None));
    Ok(polled.map(drop).context("wait for the container engine")?)
}
