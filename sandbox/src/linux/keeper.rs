//! A sandbox without namespaces. Its keeper stays outside, adopts every orphan and ends them all; the command
//! confines itself before it is executed. With no backend at all, that last step is left out.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;

use rustix::process::{DumpableBehavior, Pid, getpid, set_child_subreaper, set_dumpable_behavior};

use super::broker::{self, Broker};
use super::monitor::{Monitor, Reach};
use super::seccomp::Filter;
use super::stdio::Stdio;
use super::{command, init, landlock, network};
use crate::launch::{During, Launch, OWN_FOLDER, Part, Parts, SetupError, TOOL_SOCKET};
use crate::relocation::{OwnFolder, Relocation};
use crate::sys::{Listener, SingleThread};
use crate::{Backend, MountKind, wire};

/// Runs the sandbox to its end and returns the keeper's own exit status.
pub fn run(single: &SingleThread, daemon: &OwnedFd, filter: &Filter) -> i32 {
    let left = init::leave_helper(c"airlock-keeper");
    let Ok((launch, fds)) = wire::receive::<Launch>(daemon) else { return 1 };
    init::report(daemon, left.and_then(|()| build(single, launch, fds, filter)))
}

fn build(
    single: &SingleThread,
    mut launch: Launch,
    fds: Vec<OwnedFd>,
    filter: &Filter,
) -> Result<(Monitor, Parts), SetupError> {
    let is_confined = launch.ability.backend == Backend::Landlock;
    init::make_untraceable()?;
    set_child_subreaper(Some(getpid())).during("adopt the sandbox's orphans")?;
    let (mut stdio, mut parts) = (Stdio::new(fds)?, Parts::new());

    let operation = format!("fill {}", launch.scratch);
    let own = OwnFolder::new(&launch.plan, &launch.scratch).during(&operation)?;
    let moved = Relocation::new(&launch.plan, &launch.scratch, is_confined).during(&operation)?;
    if let Some(tools) = &launch.tools {
        let (socket, program) = own.offer_tools(tools).during(&operation)?;
        symlink(&tools.program, program)
            .and_then(|()| own.keep_on_path(&mut launch.command))
            .during(&operation)?;
        parts.push((Part::ToolSocket, socket));
    }
    // Any free port of the host's stands for each that was asked for.
    let (mut ports, mut texts) = (BTreeMap::new(), vec![(OWN_FOLDER.into(), own.0.as_os_str().into())]);
    for (index, wanted) in launch
        .listen
        .iter()
        .enumerate()
        .filter(|(index, wanted)| *index == 0 || (is_confined && wanted.is_ipv4()))
    {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).during("listen on the host's loopback")?;
        let address = listener.local_addr().during("listen on the host's loopback")?;
        if index == 0 {
            texts.push((format!("@{wanted}").into(), format!("@{address}").into()));
            parts.push((Part::Proxy, listener.into()));
        } else {
            ports.insert(wanted.port(), address.port());
            parts.push((Part::LocalPort(wanted.port()), listener.into()));
        }
    }
    moved.apply(&mut launch.command, &texts);
    parts.extend(stdio.open_terminal()?.map(|master| (Part::Terminal, master)));
    let socket_line = network::socket_line(&mut parts)?;

    let signals = Monitor::catch_children()?;
    let pid = if is_confined {
        let writable =
            launch.plan.mounts.iter().filter(|(_, mount)| matches!(mount.kind, MountKind::Writable { .. }));
        let rules = broker::Rules {
            ports,
            sockets: launch.plan.sockets.iter().cloned().chain([own.place(TOOL_SOCKET)]).collect(),
            folders: writable.map(|(path, _)| path).chain(moved.folders.values()).cloned().collect(),
        };
        let broker = Broker::new(rules, &parts).during("note the proxy's ports")?;
        init::drop_capabilities().during("drop capabilities")?;
        let Launch { plan, command, tools, .. } = launch;
        let confine = || {
            landlock::restrict_alone(
                &plan,
                &own,
                &moved,
                tools.as_ref().map(|tools| &tools.program),
                &stdio,
            )?;
            filter.install()?;
            broker::install_filters(plan.landlock)
        };
        start_confined(single, confine, || command::execute(command, &stdio), broker)?
    } else {
        command::start(launch.command, &stdio)?
    };
    Ok((Monitor::new(pid, Reach::Descendants, signals, stdio.release(), socket_line), parts))
}

/// The child says who it is and hands over its listener, waits until the broker serves that, and then says only if it fails.
fn start_confined(
    single: &SingleThread,
    confine: impl FnOnce() -> Result<Listener, SetupError>,
    execute: impl FnOnce() -> SetupError,
    broker: Broker,
) -> Result<Pid, SetupError> {
    let operation = "start the command's process";
    let (line, far_end) = UnixStream::pair().during(operation)?;
    if single.fork().during(operation)? {
        drop(line);
        let ready = set_dumpable_behavior(DumpableBehavior::Dumpable)
            .during("let the broker read the command")
            .and_then(|()| confine());
        let told = ready.and_then(|listener| {
            wire::send(&far_end, &Ok::<_, SetupError>(getpid().as_raw_pid()), &[listener.0.as_fd()])
                .during(operation)?;
            wire::receive::<()>(&far_end).during(operation)
        });
        let error = told.map_or_else(|error| error, |_| execute());
        std::process::exit(1 + i32::from(wire::send(&far_end, &Err::<i32, _>(error), &[]).is_err()));
    }
    drop(far_end);
    let (pid, mut fds) = wire::receive::<Result<i32, SetupError>>(&line).during(operation)?;
    let (pid, listener) =
        Pid::from_raw(pid?).zip(fds.pop()).ok_or_else(|| SetupError::new(operation, "no listener came"))?;
    broker.start(Listener(listener), pid)?;
    wire::send(&line, &(), &[]).during(operation)?;
    match wire::receive::<Result<i32, SetupError>>(&line) {
        Ok((Err(error), _)) => Err(error),
        // The line has closed, as the command was executed. If anything else happened, the monitor sees it end.
        _ => Ok(pid),
    }
}
