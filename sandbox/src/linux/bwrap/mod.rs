//! A sandbox whose namespaces and mounts the system's bubblewrap makes.
//!
//! A keeper runs bubblewrap, and that runs this program again as PID 1, with no capability. The keeper makes the
//! sockets that take one, if it may join the namespaces, and hands PID 1 the daemon. PID 1 checks the mounts, and goes on
//! as it does in namespaces of Airlock's own.

mod arguments;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio as Stream};

use airlock_base::{AbsPath, Context, framing};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::{Deserialize, Serialize};

use self::arguments::{Arguments, Expected};
use super::mount::{self, Attached};
use super::premises::Premises;
use super::seccomp::Filter;
use super::streams::{STREAMS, path_of_input};
use super::{init, network, verify};
use crate::launch::{self, Launch, Part, Parts, Ready, SetupError, SetupErrorKind};
use crate::own_devices::NODES;
use crate::process::first;
use crate::process::monitor::Monitor;
use crate::process::stdio::Stdio;
use crate::relocation::OwnFolder;
use crate::sys::{self, SingleThread};

/// The argument that makes the program a PID 1 under bubblewrap.
pub const INIT_ARGUMENT: &str = "__init";
/// Never on `PATH`, where a sandbox may have put one.
const PROGRAMS: [&str; 4] =
    ["/usr/bin/bwrap", "/bin/bwrap", "/usr/local/bin/bwrap", "/run/current-system/sw/bin/bwrap"];
const OPTIONS: [&str; 8] = [
    "--unshare-user-try",
    "--unshare-pid",
    "--unshare-net",
    "--unshare-ipc",
    "--as-pid-1",
    "--die-with-parent",
    "--cap-drop",
    "ALL",
];

/// From the keeper to PID 1. Its descriptors are the daemon's socket, the parts, and those of the launch.
#[derive(Serialize, Deserialize)]
struct Handover {
    launch: Launch,
    command: launch::Command,
    parts: Ready,
    expected: BTreeMap<AbsPath, Expected>,
}

/// Is the keeper, and returns its exit status once nothing of the sandbox is left.
pub(super) fn run(daemon: OwnedFd) -> i32 {
    let left = first::leave_helper(c"airlock-keeper");
    let Ok(((launch, command), fds)) = framing::receive(&daemon) else { return 1 };
    match left.and_then(|()| hand_over(&daemon, launch, command, fds)) {
        Ok(mut bwrap) => {
            drop(daemon);
            i32::from(!bwrap.wait().is_ok_and(|status| status.success()))
        }
        Err(error) => first::report(&daemon, Err(error)),
    }
}

fn hand_over(
    daemon: &OwnedFd,
    launch: Launch,
    command: launch::Command,
    fds: Vec<OwnedFd>,
) -> Result<Child, SetupError> {
    let scratch = launch.scratch()?;
    let operation = format!("fill {scratch}");
    let own = OwnFolder::new(&launch.plan, scratch).context(&operation)?;
    let offered =
        launch.tools.as_ref().map(|tools| own.offer_tools(tools)).transpose().context(&operation)?;
    let (tool_socket, place) = offered.unzip();
    let program = launch.tools.as_ref().map(|tools| tools.program.clone()).zip(place);
    // PID 1 opens these again read-only, and may not see them at their own paths.
    let inputs = fds
        .iter()
        .zip(STREAMS)
        .filter_map(|(stream, place)| Some((path_of_input(stream.as_fd())?, own.place(place))));
    let files = inputs.chain(program).collect();
    let Arguments { words, expected, .. } = Arguments::new(&launch.plan, &own, scratch, files)?;

    let operation = "run bubblewrap";
    let bwrap = PROGRAMS.into_iter().find(|path| Path::new(path).exists());
    let bwrap = bwrap.ok_or_else(|| {
        SetupError::new(operation, "it is not installed").advise("install the package bubblewrap")
    })?;
    let (line, far_end) = UnixStream::pair().context(operation)?;
    // By descriptor: the plan may hide this program, and an upgrade may have replaced it.
    let this = File::open("/proc/self/exe").context(operation)?;
    let mut invocation = Command::new(bwrap);
    invocation.args(OPTIONS).args(words).args(["--", "/proc/self/fd/1", INIT_ARGUMENT]).env_clear();
    let bwrap = invocation
        .stdin(OwnedFd::from(far_end))
        .stdout(this)
        .stderr(Stream::piped())
        .spawn()
        .context(operation)?;
    drop(invocation);
    let Ok(((), namespaces)) = framing::receive::<()>(&line) else { return Err(failure(bwrap)) };

    let mut parts = Parts::from_iter(tool_socket.map(|socket| (Part::ToolSocket, socket)));
    if launch.ability.joins {
        parts.extend(join(namespaces, &launch)?);
    }
    first::make_untraceable()?;
    let (parts, sockets): (Ready, Vec<OwnedFd>) = parts.into_iter().unzip();
    let all: Vec<BorrowedFd<'_>> =
        [daemon].into_iter().chain(&sockets).chain(&fds).map(AsFd::as_fd).collect();
    framing::send(&line, &Handover { launch, command, parts, expected }, &all)
        .context("hand the sandbox to its PID 1")?;
    Ok(bwrap)
}

fn failure(mut bwrap: Child) -> SetupError {
    let mut said = String::new();
    if let Some(Err(error)) = bwrap.stderr.take().map(|errors| errors.take(4096).read_to_string(&mut said)) {
        said = error.to_string();
    }
    let error =
        SetupError::new("run bubblewrap", said.trim().trim_start_matches("bwrap: ").trim_end_matches('.'));
    // A path that has vanished since the plan is missing as a source, or cannot be made as a mount point.
    if ["No such file", "Read-only file system"].iter().any(|cause| said.contains(cause)) {
        SetupError { kind: SetupErrorKind::Outdated, ..error }
    } else {
        error.advise(super::helper::NAMESPACE_ADVICE)
    }
}

/// Whoever made a user namespace has every right in it, unless a security module says otherwise.
fn join(namespaces: Vec<OwnedFd>, launch: &Launch) -> Result<Parts, SetupError> {
    let operation = "join bubblewrap's namespaces";
    let [net, mounts] =
        <[OwnedFd; 2]>::try_from(namespaces).map_err(|_| SetupError::new(operation, "none came"))?;
    let user = sys::owner_of(net.as_fd()).context(operation)?;
    move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User)).context(operation)?;
    move_into_link_name_space(net.as_fd(), Some(LinkNameSpaceType::Network)).context(operation)?;
    network::catch(&launch.catch).context("set aside the addresses of allowed hosts")?;
    let sockets = network::privileged_sockets()?.into_iter().chain(network::listen(&launch.listen)?);
    Ok(sockets.chain([user, mounts].map(|namespace| (Part::Namespace, namespace))).collect())
}

/// Is PID 1, with the keeper on standard input. Returns its exit status.
pub fn serve_as_init() -> io::Result<i32> {
    SingleThread::check()?.close_inherited()?;
    let namespaces = ["net", "mnt"]
        .map(init::own_namespace)
        .into_iter()
        .collect::<Result<Vec<_>, _>>()
        .map_err(io::Error::other)?;
    framing::send(io::stdin(), &(), &namespaces.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
    drop(namespaces);
    let (handover, fds) = framing::receive::<Handover>(io::stdin())?;
    let mut fds = fds.into_iter();
    let daemon = fds.next().ok_or_else(|| io::Error::other("the daemon's socket did not come"))?;
    let parts = handover.parts.iter().copied().zip(&mut fds).collect();
    Ok(first::report(&daemon, finish(handover, parts, fds.collect())))
}

fn finish(
    Handover { launch, command, expected, .. }: Handover,
    mut parts: Parts,
    fds: Vec<OwnedFd>,
) -> Result<(Monitor, Parts), SetupError> {
    first::leave_helper(c"airlock-init")?;
    first::make_untraceable()?;
    if !launch.ability.joins {
        parts.extend(network::listen(&launch.listen)?);
    }
    let devices = NODES
        .iter()
        .chain(&["pts"])
        .map(|name| (AbsPath::from_root("/dev").join(name), Expected { read_only: false, file: None }));
    let mut attached = BTreeMap::new();
    for (path, Expected { read_only, file }) in expected.into_iter().chain(devices) {
        let operation = format!("verify the mount at {path}");
        let there = mount::locate(&path).context(&operation)?;
        let found = rustix::fs::fstat(&there).context(&operation)?;
        if file.is_some_and(|file| file != (found.st_dev, found.st_ino)) {
            return Err(SetupError {
                kind: SetupErrorKind::Outdated,
                ..SetupError::new(operation, "another file has taken its place")
            });
        }
        attached.insert(path, Attached { id: mount::id_of(there).context(operation)?, read_only });
    }
    verify::check(&attached, true)?;
    let mut stdio = Stdio::new(fds)?;
    stdio.reopen_read_only()?;
    let filter = Filter::compile().context("compile the seccomp filter")?;
    init::Confined::new(&launch, parts, &filter, &mut Premises::default())?.start(command, stdio)
}
