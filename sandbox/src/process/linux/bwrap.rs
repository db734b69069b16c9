//! The `bwrap` backend, in which the system's bubblewrap creates the namespaces and the mounts.
//!
//! 1. A keeper runs bubblewrap, which runs this program again as PID 1, without capabilities.
//! 2. If the keeper may join the namespaces, it creates the sockets that require capabilities.
//! 3. The keeper passes the launch request and the daemon's connection to PID 1.
//! 4. PID 1 verifies the mounts, and continues as in the `namespaces` backend.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Child;

use airlock_base::{AbsPath, Context, framing};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, getpid, pidfd_open, set_child_subreaper};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::{Deserialize, Serialize};

use super::confine::{ConfinedInit, open_namespace};
use super::network;
use super::streams::{INPUT_FILE_MOUNTS, input_file_path};
use crate::backend::airlock_folder::AirlockFolder;
use crate::backend::linux::bwrap_arguments::{BwrapArguments, ExpectedMount, ExtraFile};
use crate::backend::linux::mounts::{CoveredMounts, verify_mounts};
use crate::backend::linux::preconditions::Preconditions;
use crate::backend::linux::seccomp::SeccompFilter;
use crate::error::with_namespace_advice;
use crate::launch::{Command, FdRole, Launch, SandboxFds, SetupError, SetupErrorKind};
use crate::plan::builtin_paths::DEVICE_NODES;
use crate::process::first_process::{self, RunningSandbox};
use crate::process::limits::OomScore;
use crate::process::stdio::Stdio;
use crate::sys::SingleThread;
use crate::sys::linux::mount::{self, AttachedMount};
use crate::sys::linux::{ProcessSet, owning_user_namespace};

/// The argument that makes this program run as PID 1 under bubblewrap.
pub const INIT_ARGUMENT: &str = "__init";

/// Where bubblewrap may be installed. `PATH` is not searched, because a sandbox may have put a program there.
const BWRAP_PATHS: [&str; 4] =
    ["/usr/bin/bwrap", "/bin/bwrap", "/usr/local/bin/bwrap", "/run/current-system/sw/bin/bwrap"];
const BWRAP_OPTIONS: [&str; 8] = [
    "--unshare-user-try",
    "--unshare-pid",
    "--unshare-net",
    "--unshare-ipc",
    "--as-pid-1",
    "--die-with-parent",
    "--cap-drop",
    "ALL",
];
const RUN_BWRAP: &str = "run bubblewrap";

/// The message from the keeper to PID 1. Its descriptors are the connection to the daemon, then one descriptor for each
/// of `daemon_fd_roles`, and then the descriptors that came with the command.
#[derive(Serialize, Deserialize)]
struct InitRequest {
    launch: Launch,
    command: Command,
    daemon_fd_roles: Vec<FdRole>,
    expected_mounts: BTreeMap<AbsPath, ExpectedMount>,
}

/// Runs the keeper, and returns its exit status once the whole sandbox has ended.
pub(super) fn run_keeper(daemon: OwnedFd) -> i32 {
    let detached = first_process::detach_from_helper(c"airlock-keeper").map_err(SetupError::from);
    let Ok(((launch, command), fds)) = framing::receive(&daemon) else { return libc::EXIT_FAILURE };
    // If bubblewrap is killed early, its child does not die with it. The keeper adopts that child, and kills it.
    let _processes = ProcessSet::Descendants;
    let adopting = detached.and_then(|()| Ok(set_child_subreaper(Some(getpid())).context("adopt orphans")?));
    let mut bwrap = match adopting.and_then(|()| start_init(&daemon, launch, command, fds)) {
        Ok(bwrap) => bwrap,
        Err(error) => return first_process::report_and_monitor(&daemon, Err(error)),
    };
    drop(daemon);
    if bwrap.wait().is_ok_and(|status| status.success()) { libc::EXIT_SUCCESS } else { libc::EXIT_FAILURE }
}

/// Starts bubblewrap, and sends the [`InitRequest`] to its PID 1. Returns the bubblewrap process.
fn start_init(
    daemon: &OwnedFd,
    launch: Launch,
    command: Command,
    command_fds: Vec<OwnedFd>,
) -> Result<Child, SetupError> {
    let scratch = launch.scratch()?;
    let operation = format!("fill {scratch}");
    let airlock_folder = AirlockFolder::create(&launch.plan, scratch).context(&operation)?;
    let mut daemon_fds = SandboxFds::new();
    if let Some(tools) = &launch.tools {
        daemon_fds.push((FdRole::ToolSocket, airlock_folder.install_tools(tools).context(&operation)?));
    }
    let extra_files = extra_files(&launch, &airlock_folder, &command_fds);
    let private_size = launch.plan.private_size.filter(|_| has_size_option());
    let BwrapArguments { args, expected: expected_mounts, .. } =
        BwrapArguments::new(&launch.plan, &airlock_folder, scratch, extra_files, private_size)?;

    OomScore::open()?.raise()?;
    let (bwrap, init) = spawn_bwrap(args)?;
    let Some(namespaces) = receive_namespaces(&init, &bwrap, daemon).context(RUN_BWRAP)? else {
        return Err(read_bwrap_error(bwrap));
    };
    if launch.support.can_join_namespaces {
        daemon_fds.extend(join_and_set_up_network(namespaces, &launch)?);
    }
    first_process::make_untraceable()?;

    let (daemon_fd_roles, daemon_fds): (Vec<FdRole>, Vec<OwnedFd>) = daemon_fds.into_iter().unzip();
    let fds: Vec<BorrowedFd<'_>> =
        [daemon].into_iter().chain(&daemon_fds).chain(&command_fds).map(AsFd::as_fd).collect();
    framing::send(&init, &InitRequest { launch, command, daemon_fd_roles, expected_mounts }, &fds)
        .context("hand the sandbox to its PID 1")?;
    Ok(bwrap)
}

/// Bubblewrap has `--size` since version 0.7. With an older one, a tmpfs has the kernel's limit of half the memory.
fn has_size_option() -> bool {
    let program = BWRAP_PATHS.into_iter().find_map(|path| std::fs::read(path).ok());
    program.is_some_and(|program| memchr::memmem::find(&program, b"--size").is_some())
}

/// The command's input files and the `airlock` program.
fn extra_files(launch: &Launch, airlock_folder: &AirlockFolder, command_fds: &[OwnedFd]) -> Vec<ExtraFile> {
    let mut files = Vec::new();
    // PID 1 reopens the input files read-only, and the plan may hide their own paths.
    for (stream, mount_point) in command_fds.iter().zip(INPUT_FILE_MOUNTS) {
        if let Some(source) = input_file_path(stream.as_fd()) {
            files.push(ExtraFile { source, mount_point: airlock_folder.real_path(mount_point) });
        }
    }
    if let Some(tools) = &launch.tools {
        files.push(ExtraFile { source: tools.program.clone(), mount_point: airlock_folder.program_path() });
    }
    files
}

/// Returns the bubblewrap process, and the keeper's connection to PID 1.
fn spawn_bwrap(mount_args: Vec<OsString>) -> Result<(Child, UnixStream), SetupError> {
    let Some(program) = BWRAP_PATHS.into_iter().find(|path| Path::new(path).exists()) else {
        return Err(
            SetupError::new(RUN_BWRAP, "it is not installed").advise("install the package bubblewrap")
        );
    };
    let (keeper_end, init_end) = UnixStream::pair().context(RUN_BWRAP)?;
    // This program is passed as descriptor 1, because the plan may hide its path, and an upgrade may have replaced it.
    let this_program = File::open("/proc/self/exe").context(RUN_BWRAP)?;
    let bwrap = std::process::Command::new(program)
        .args(BWRAP_OPTIONS)
        .args(mount_args)
        .args(["--", "/proc/self/fd/1", INIT_ARGUMENT])
        .env_clear()
        .stdin(OwnedFd::from(init_end))
        .stdout(this_program)
        .stderr(std::process::Stdio::piped())
        .spawn()
        .context(RUN_BWRAP)?;
    Ok((bwrap, keeper_end))
}

/// Waits for PID 1's first message. Returns `None` if bubblewrap ends first, or if the daemon stops waiting.
fn receive_namespaces(
    init: &UnixStream,
    bwrap: &Child,
    daemon: &OwnedFd,
) -> io::Result<Option<Vec<OwnedFd>>> {
    let bwrap = pidfd_open(Pid::from_child(bwrap), PidfdFlags::empty())?;
    let mut fds =
        [init.as_fd(), bwrap.as_fd(), daemon.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
    let has_message = !fds[0].revents().is_empty();
    Ok(has_message.then(|| framing::receive::<()>(init).ok()).flatten().map(|((), namespaces)| namespaces))
}

/// Ends a failed bubblewrap, and converts its error message. Bubblewrap reports its errors only as text.
fn read_bwrap_error(mut bwrap: Child) -> SetupError {
    // Dropping the set kills every process that is left, which would keep the pipe open.
    drop(ProcessSet::Descendants);
    let mut message = String::new();
    if let Some(stderr) = bwrap.stderr.take()
        && let Err(error) = stderr.take(4096).read_to_string(&mut message)
    {
        message = error.to_string();
    }
    // Only a signal ends bubblewrap without a message. That does not show that the backend is unavailable.
    if message.is_empty() {
        let error = SetupError::new(RUN_BWRAP, "it ended before the sandbox was ready");
        return error.with_kind(SetupErrorKind::Busy).advise("try again");
    }
    let error =
        SetupError::new(RUN_BWRAP, message.trim().trim_start_matches("bwrap: ").trim_end_matches('.'));
    // If a path has vanished since the plan was made, a mount's source is missing, a mount point cannot be created, or
    // bubblewrap does not find the new mount in the mount table.
    if ["No such file", "Read-only file system", "in mount table"].iter().any(|part| message.contains(part)) {
        error.with_kind(SetupErrorKind::Outdated)
    } else {
        with_namespace_advice(error)
    }
}

/// Joins bubblewrap's user and network namespaces, and returns the descriptors for the daemon. The user who created a
/// user namespace has every capability in it, unless a security module prevents that.
fn join_and_set_up_network(namespaces: Vec<OwnedFd>, launch: &Launch) -> Result<SandboxFds, SetupError> {
    let operation = "join bubblewrap's namespaces";
    let Ok([network_namespace, mount_namespace]) = <[OwnedFd; 2]>::try_from(namespaces) else {
        return Err(SetupError::new(operation, "PID 1 did not send their descriptors"));
    };
    let user_namespace = owning_user_namespace(network_namespace.as_fd()).context(operation)?;
    move_into_link_name_space(user_namespace.as_fd(), Some(LinkNameSpaceType::User)).context(operation)?;
    move_into_link_name_space(network_namespace.as_fd(), Some(LinkNameSpaceType::Network))
        .context(operation)?;
    network::intercept_ranges(&launch.intercepted_ranges)?;
    let mut daemon_fds = network::open_privileged_sockets()?;
    daemon_fds.extend(network::open_listeners(&launch.listen)?);
    daemon_fds.extend([(FdRole::Namespace, user_namespace), (FdRole::Namespace, mount_namespace)]);
    Ok(daemon_fds)
}

/// Runs as PID 1 under bubblewrap, with the connection to the keeper as standard input. Returns the exit status.
pub fn serve_as_init() -> io::Result<i32> {
    SingleThread::check()?.close_inherited()?;
    send_namespaces_to_keeper()?;
    let (request, fds) = framing::receive::<InitRequest>(io::stdin())?;
    let mut fds = fds.into_iter();
    let daemon = fds.next().ok_or_else(|| io::Error::other("the keeper did not send the daemon's socket"))?;
    let daemon_fds = request.daemon_fd_roles.iter().copied().zip(&mut fds).collect();
    let result = start_command(request, daemon_fds, fds.collect());
    Ok(first_process::report_and_monitor(&daemon, result))
}

fn send_namespaces_to_keeper() -> io::Result<()> {
    let network_namespace = open_namespace("net").map_err(io::Error::other)?;
    let mount_namespace = open_namespace("mnt").map_err(io::Error::other)?;
    framing::send(io::stdin(), &(), &[network_namespace.as_fd(), mount_namespace.as_fd()])
}

fn start_command(
    request: InitRequest,
    mut daemon_fds: SandboxFds,
    command_fds: Vec<OwnedFd>,
) -> Result<RunningSandbox, SetupError> {
    let InitRequest { launch, command, expected_mounts, .. } = request;
    first_process::detach_from_helper(c"airlock-init")?;
    first_process::make_untraceable()?;
    if !launch.support.can_join_namespaces {
        daemon_fds.extend(network::open_listeners(&launch.listen)?);
    }
    verify_mounts(&identify_mounts(expected_mounts)?, CoveredMounts::Ignore)?;
    let mut stdio = Stdio::new(&command, command_fds)?;
    stdio.reopen_input_files()?;
    let filter = SeccompFilter::compile().context("compile the seccomp filter")?;
    ConfinedInit::confine(&launch, daemon_fds, &filter, &mut Preconditions::disabled())?.start(command, stdio)
}

/// Finds the mount at each expected path, and checks that each bind mount shows the intended host file.
fn identify_mounts(
    expected: BTreeMap<AbsPath, ExpectedMount>,
) -> Result<BTreeMap<AbsPath, AttachedMount>, SetupError> {
    // Bubblewrap's `--dev` option adds these writable mounts.
    let device_mounts = DEVICE_NODES.iter().chain(&["pts"]).map(|name| {
        (AbsPath::from_root("/dev").join(name), ExpectedMount { read_only: false, source_id: None })
    });
    let mut mounts = BTreeMap::new();
    for (path, ExpectedMount { read_only, source_id }) in expected.into_iter().chain(device_mounts) {
        let operation = format!("verify the mount at {path}");
        let file = mount::open_path(&path).context(&operation)?;
        let stat = rustix::fs::fstat(&file).context(&operation)?;
        if source_id.is_some_and(|id| id != (stat.st_dev, stat.st_ino)) {
            let error = SetupError::new(operation, "another file has taken its place");
            return Err(error.with_kind(SetupErrorKind::Outdated));
        }
        mounts.insert(path, AttachedMount { id: mount::mount_id(file).context(operation)?, read_only });
    }
    Ok(mounts)
}
