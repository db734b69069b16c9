//! Finds out whether a backend works on this machine, by running `true` in a sandbox.
//!
//! [`probe`] starts this program again with [`PROBE_ARGUMENT`]. That child process calls [`run`], and prints the result
//! as JSON.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use airlock_base::{AbsPath, Context, framing};
use rustix::event::{PollFd, PollFlags, poll};
use serde::de::DeserializeOwned;

use super::helper::Helper;
use crate::backend::{Backend, BackendSupport, seatbelt};
use crate::launch::{Command, FromInit, Inherited, Launch, LaunchResponse, SetupError, SetupErrorKind};
use crate::plan::{Access, FsPolicy, HostFacts, PathRule, Plan};
use crate::sys::os::this_process;

/// The argument that makes this program run a probe and print the result. It is followed by the name of the feature to
/// probe, and by the highest Landlock version to use.
pub const PROBE_ARGUMENT: &str = "__probe";

const OPERATION: &str = "run a probe";

/// Probes `feature`, such as a backend, in a child process, and returns the result that the child prints.
pub fn probe<T: DeserializeOwned>(feature: &str, max_landlock: u32) -> Result<T, SetupError> {
    let child = std::process::Command::new(this_process::program().context("find this program")?)
        .arg0("airlock")
        .args([PROBE_ARGUMENT, feature, &max_landlock.to_string()])
        .env_clear()
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("start a probe")?;
    let pid = child.id();
    let output = child.wait_with_output().context("wait for a probe")?;
    if !output.status.success() {
        remove_scratch_folders(pid);
    }
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| {
        // A probe that died before printing has not shown that the feature is unavailable.
        let cause = format!("{} {}", output.status, String::from_utf8_lossy(&output.stderr).trim());
        Err(SetupError::new("finish a probe", cause).with_kind(SetupErrorKind::Busy))
    })
}

/// The prefix of the folders that the probe with this process id creates in `/tmp`.
fn scratch_prefix(pid: u32) -> String {
    format!("airlock-probe-{pid}-")
}

/// Removes the folders that a killed probe has left in `/tmp`.
fn remove_scratch_folders(pid: u32) {
    let prefix = scratch_prefix(pid);
    let user = rustix::process::geteuid().as_raw();
    let Ok(entries) = std::fs::read_dir("/tmp") else { return };
    for entry in entries.flatten() {
        if entry.file_name().to_string_lossy().starts_with(&prefix)
            && entry.metadata().is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == user)
        {
            airlock_base::folder::remove(&entry.path());
        }
    }
}

/// Probes `backend` in this process, which must be single-threaded and have no other job.
pub fn run(backend: Backend, max_landlock: u32) -> Result<BackendSupport, SetupError> {
    if !backend.is_native() {
        let cause = if backend == Backend::Seatbelt { "it is for macOS" } else { "it is for Linux" };
        return Err(SetupError::new("start it", cause).advise("use auto"));
    }
    let helper = Helper::new().context("prepare a probe")?;
    let mut support =
        BackendSupport { backend, can_join_namespaces: backend.has_namespaces(), can_intercept_calls: false };
    let mut result = run_test_sandbox(&helper, support, max_landlock);
    // Bubblewrap may be allowed to create namespaces in which Airlock gets no capabilities.
    if result.is_err() && backend == Backend::Bwrap {
        support.can_join_namespaces = false;
        result = run_test_sandbox(&helper, support, max_landlock);
    }
    // This check comes last, because it starts a thread.
    #[cfg(target_os = "linux")]
    if backend != Backend::None {
        support.can_intercept_calls = crate::broker::can_intercept_calls();
    }
    result.map(|()| support)
}

/// Launches one sandbox, with this process acting as the daemon.
fn run_test_sandbox(helper: &Helper, support: BackendSupport, max_landlock: u32) -> Result<(), SetupError> {
    let temp_dir;
    let mut scratch = None;
    if support.backend != Backend::Namespaces {
        let prefix = scratch_prefix(std::process::id());
        temp_dir =
            tempfile::Builder::new().prefix(&prefix).tempdir_in("/tmp").context("make a folder in /tmp")?;
        scratch = Some(AbsPath::from_root(temp_dir.path().canonicalize().context(OPERATION)?));
    }
    let request = (test_launch(support, scratch, max_landlock)?, test_command()?);

    let (probe_end, sandbox_end) = UnixStream::pair().context(OPERATION)?;
    // The forked process must close its copy of the probe's end, or it would never see the connection close.
    let mut connection = Some(probe_end);
    helper.start_sandbox(support.backend, sandbox_end.into(), || connection = None).context(OPERATION)?;
    let connection = connection.ok_or_else(|| SetupError::new(OPERATION, "its connection is closed"))?;
    let (fork_result, pidfds) = framing::receive::<Result<(), SetupError>>(&connection).context(OPERATION)?;
    fork_result?;

    let null = File::options().read(true).write(true).open("/dev/null").context(OPERATION)?;
    framing::send(&connection, &request, &[null.as_fd(); 3]).context(OPERATION)?;
    let result =
        match framing::receive::<Result<LaunchResponse, SetupError>>(&connection).context(OPERATION)?.0 {
            // `true` is not installed, but every earlier step has worked.
            Err(error) if error.kind == SetupErrorKind::NotFound => Ok(()),
            Err(error) => Err(error),
            Ok(_) => match framing::receive(&connection).context(OPERATION)?.0 {
                FromInit::Exited { status: 0, .. } => Ok(()),
                other => Err(SetupError::new(OPERATION, format_args!("`true` ended as {other:?}"))),
            },
        };

    // The first process exits when its connection closes. The scratch folder is removed only after that.
    drop(connection);
    let mut exit_events: Vec<_> = pidfds.iter().map(|pidfd| PollFd::new(pidfd, PollFlags::IN)).collect();
    poll(&mut exit_events, None).context(OPERATION)?;
    result
}

/// A launch with a read-only file system, a private `/tmp`, and every kind of network socket.
fn test_launch(
    support: BackendSupport,
    scratch: Option<AbsPath>,
    max_landlock: u32,
) -> Result<Launch, SetupError> {
    let root = AbsPath::from_root("/");
    let rules = vec![
        PathRule::built_in(Access::ReadOnly, root.clone()),
        PathRule::built_in(Access::Private, AbsPath::from_root("/tmp")),
    ];
    let mut host = HostFacts::probe_with_max_landlock(max_landlock).context("read this machine's mounts")?;
    host.sockets_to_hide.clear();
    let plan = Plan::new(&FsPolicy::new(rules, root.clone()), &root, &host)
        .map_err(|error| SetupError::new(OPERATION, error))?;
    Ok(Launch {
        support,
        scratch,
        seatbelt: (support.backend == Backend::Seatbelt)
            .then(|| seatbelt::SeatbeltRules::new(&plan, Vec::new())),
        plan,
        listen: vec![(Ipv4Addr::LOCALHOST, 0).into()],
        intercepted_ranges: vec![(Ipv4Addr::new(127, 77, 0, 0), 16)],
        tools: None,
        lock_patterns: Vec::new(),
        allows_debugging: false,
    })
}

fn test_command() -> Result<Command, SetupError> {
    Ok(Command {
        argv: vec!["true".into()],
        env: vec![("PATH".into(), "/usr/bin:/bin".into())],
        secret_env: Vec::new(),
        cwd: AbsPath::from_root("/"),
        inherited: Inherited::capture().context(OPERATION)?,
        broker: None,
    })
}
