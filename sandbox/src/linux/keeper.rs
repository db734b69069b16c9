//! A keeper on Linux adopts every orphan. The command confines itself before it is executed; with no backend at all,
//! that step is left out.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use airlock_base::{Context, framing};
use rustix::process::{DumpableBehavior, Pid, getpid, set_child_subreaper, set_dumpable_behavior};

use super::broker::{self, Broker, Locks, Sockets};
use super::seccomp::Filter;
use super::{Family, init, landlock};
use crate::Backend;
use crate::launch::{Command, Launch, Part, SetupError, TOOL_SOCKET};
use crate::process::command;
use crate::process::keeper::{self, Site};
use crate::sys::{Listener, SingleThread};

/// Runs the sandbox to its end and returns the keeper's own exit status.
pub fn run(single: &SingleThread, daemon: &OwnedFd, filter: &Filter) -> i32 {
    keeper::run(daemon, |launch, command, site| {
        set_child_subreaper(Some(getpid())).context("adopt the sandbox's orphans")?;
        Ok((start(single, launch, command, site, filter)?, Family::Descendants))
    })
}

fn start(
    single: &SingleThread,
    launch: Launch,
    command: Command,
    site: &mut Site,
    filter: &Filter,
) -> Result<Pid, SetupError> {
    let (Launch { ability, plan, tools, locks, .. }, Site { stdio, parts, own, moved, ports }) =
        (launch, site);
    if ability.backend == Backend::None {
        return command::start(command, stdio, &[]);
    }
    let rules = broker::Rules {
        ports: ports.clone(),
        sockets: plan.sockets.iter().cloned().chain([own.place(TOOL_SOCKET)]).collect(),
    };
    let sockets = Sockets::new(rules, parts).context("note the proxy's ports")?;
    let (locks, line) = Locks::new(&locks).context("make a socket pair")?.unzip();
    parts.extend(line.map(|line| (Part::LockLine, line)));
    let lock_calls = locks.iter().flat_map(|_| Locks::calls()).collect();
    init::drop_capabilities().context("drop capabilities")?;
    let confine = || {
        landlock::restrict_alone(&plan, own, moved, tools.as_ref().map(|tools| &tools.program), stdio)?;
        filter.install()?;
        broker::install_filters(plan.landlock, lock_calls)
    };
    let broker = |calls| Broker { calls, sockets: Some(sockets), locks };
    start_confined(single, confine, || command::execute(command, stdio), broker)
}

/// The child says who it is and hands over its listener, waits until the broker serves that, and then says only if it fails.
fn start_confined(
    single: &SingleThread,
    confine: impl FnOnce() -> Result<Listener, SetupError>,
    execute: impl FnOnce() -> SetupError,
    broker: impl FnOnce(Listener) -> Broker,
) -> Result<Pid, SetupError> {
    let operation = "start the command's process";
    let (line, far_end) = UnixStream::pair().context(operation)?;
    if single.fork().context(operation)? {
        drop(line);
        let ready = set_dumpable_behavior(DumpableBehavior::Dumpable)
            .context("let the broker read the command")
            .map_err(SetupError::from)
            .and_then(|()| confine());
        let told = ready.and_then(|listener| {
            framing::send(&far_end, &Ok::<_, SetupError>(getpid().as_raw_pid()), &[listener.0.as_fd()])
                .context(operation)?;
            Ok(framing::receive::<()>(&far_end).context(operation)?)
        });
        let error = told.map_or_else(|error| error, |_| execute());
        std::process::exit(1 + i32::from(framing::send(&far_end, &Err::<i32, _>(error), &[]).is_err()));
    }
    drop(far_end);
    let (pid, mut fds) = framing::receive::<Result<i32, SetupError>>(&line).context(operation)?;
    let (pid, listener) =
        Pid::from_raw(pid?).zip(fds.pop()).ok_or_else(|| SetupError::new(operation, "no listener came"))?;
    Sockets::check_reach(pid)?;
    broker(Listener(listener)).start()?;
    framing::send(&line, &(), &[]).context(operation)?;
    match framing::receive::<Result<i32, SetupError>>(&line) {
        Ok((Err(error), _)) => Err(error),
        // The line has closed, as the command was executed. If anything else happened, the monitor sees it end.
        _ => Ok(pid),
    }
}
