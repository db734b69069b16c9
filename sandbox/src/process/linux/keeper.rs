//! The Linux part of the keeper. The keeper is a subreaper, so every orphan of the sandbox becomes its child.
//!
//! With the `landlock` backend, the command's process confines itself before it executes the command. With the `none`
//! backend, the command starts unconfined.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use airlock_base::{Context, framing};
use rustix::process::{DumpableBehavior, Pid, getpid, set_child_subreaper, set_dumpable_behavior};

use super::broker_setup::BrokerSetup;
use crate::backend::Backend;
use crate::backend::linux::capabilities::drop_capabilities;
use crate::backend::linux::landlock::LandlockRules;
use crate::backend::linux::seccomp::SeccompFilter;
use crate::broker::{SandboxFilter, SocketHandler, SocketRules, WriteHandler};
use crate::launch::{Command, Launch, SetupError, TOOL_SOCKET};
use crate::process::command;
use crate::process::keeper::{self, KeeperSetup};
use crate::process::limits::OomScore;
use crate::sys::SingleThread;
use crate::sys::linux::{ProcessSet, SeccompListener};

const OPERATION: &str = "start the command's process";

/// A message from the command's process to the keeper: the process id, or an error.
type ChildMessage = Result<i32, SetupError>;

/// Runs a sandbox until it ends, and returns the keeper's exit status.
pub fn run(single_thread: &SingleThread, daemon: &OwnedFd, filter: &SeccompFilter) -> i32 {
    let oom_score = OomScore::open();
    keeper::run(daemon, |launch, command, setup| {
        let oom_score = oom_score?;
        set_child_subreaper(Some(getpid())).context("adopt the sandbox's orphans")?;
        let pid = match launch.support.backend {
            Backend::None => {
                oom_score.raise()?;
                let pid = command::spawn(command, &setup.stdio, &[])?;
                restore_oom_score(&oom_score);
                pid
            }
            _ => spawn_confined(single_thread, &launch, command, setup, filter, &oom_score)?,
        };
        Ok((pid, ProcessSet::Descendants))
    })
}

/// The keeper must outlive the sandbox's processes, because nothing else would end them.
fn restore_oom_score(oom_score: &OomScore) {
    // The command has started, so a failure must not end the keeper. The keeper then keeps the command's score.
    oom_score.restore().ok();
}

/// Forks the command's process, and starts the broker for it. The two processes take turns:
///
/// 1. The child confines itself, and sends its process id and its seccomp listener.
/// 2. The keeper starts the broker on that listener, and tells the child to proceed.
/// 3. The child executes the command. It sends another message only if that fails.
fn spawn_confined(
    single_thread: &SingleThread,
    launch: &Launch,
    command: Command,
    setup: &mut KeeperSetup,
    filter: &SeccompFilter,
    oom_score: &OomScore,
) -> Result<Pid, SetupError> {
    let mut unix_sockets = launch.plan.sockets.clone();
    unix_sockets.push(setup.airlock_folder.real_path(TOOL_SOCKET));
    let rules = SocketRules { port_map: setup.port_map.clone(), unix_sockets };
    let sockets = SocketHandler::new(rules, &setup.daemon_fds).context("inspect the proxy's listeners")?;
    drop_capabilities().context("drop capabilities")?;
    let broker = BrokerSetup::new(launch, Some((&setup.relocation, sockets)), &mut setup.daemon_fds)?;
    let (broker, sandbox_filter) = broker.confine(&mut setup.stdio, &[])?;
    setup.recorder = broker.writes.as_ref().map(WriteHandler::recorder);

    let (keeper_end, child_end) = UnixStream::pair().context(OPERATION)?;
    oom_score.raise()?;
    let is_child = single_thread.fork().context(OPERATION)?;
    if is_child {
        drop(keeper_end);
        let confined = confine(launch, setup, filter, &sandbox_filter);
        let error = match confined.and_then(|listener| hand_listener_to_keeper(listener, &child_end)) {
            Ok(()) => command::exec(command, &setup.stdio),
            Err(error) => error,
        };
        let reported = framing::send(&child_end, &ChildMessage::Err(error), &[]);
        std::process::exit(if reported.is_ok() { 1 } else { 2 });
    }
    drop(child_end);
    restore_oom_score(oom_score);

    let (pid, listener) = receive_listener(&keeper_end)?;
    SocketHandler::check_can_inspect(pid)?;
    broker.start()?.serve(listener);
    framing::send(&keeper_end, &(), &[]).context(OPERATION)?;
    match framing::receive::<ChildMessage>(&keeper_end) {
        Ok((Err(error), _)) => Err(error),
        // A successful `exec` has closed the connection. If the child has died instead, the monitor reports that.
        _ => Ok(pid),
    }
}

/// Runs in the child. Enforces Landlock and the seccomp filters, and returns the seccomp listener.
fn confine(
    launch: &Launch,
    setup: &KeeperSetup,
    filter: &SeccompFilter,
    sandbox_filter: &SandboxFilter,
) -> Result<SeccompListener, SetupError> {
    set_dumpable_behavior(DumpableBehavior::Dumpable).context("let the broker read the command")?;
    LandlockRules::without_mounts(
        &launch.plan,
        launch.tools.as_ref(),
        launch.write_rules(),
        &setup.airlock_folder,
        &setup.relocation,
    )?
    .enforce(&setup.stdio.streams)?;
    filter.install()?;
    sandbox_filter.install()?.ok_or_else(|| SetupError::new(OPERATION, "its filter has no seccomp listener"))
}

/// Runs in the child. Returns once the broker serves `listener`, and closes the child's copy of the listener.
fn hand_listener_to_keeper(listener: SeccompListener, keeper: &UnixStream) -> Result<(), SetupError> {
    framing::send(keeper, &ChildMessage::Ok(getpid().as_raw_pid()), &[listener.as_fd()])
        .context(OPERATION)?;
    framing::receive::<()>(keeper).context(OPERATION)?;
    Ok(())
}

fn receive_listener(child: &UnixStream) -> Result<(Pid, SeccompListener), SetupError> {
    let (message, mut fds) = framing::receive::<ChildMessage>(child).context(OPERATION)?;
    match (Pid::from_raw(message?), fds.pop()) {
        (Some(pid), Some(listener)) => Ok((pid, listener.into())),
        _ => Err(SetupError::new(OPERATION, "the process sent no seccomp listener")),
    }
}
