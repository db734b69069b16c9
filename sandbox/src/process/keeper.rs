//! A sandbox without namespaces. Its keeper stays outside, makes what it has of its own, and ends all its processes.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;

use airlock_base::{Context, framing};
use rustix::process::Pid;

use super::first;
use super::monitor::Monitor;
use super::stdio::Stdio;
use crate::Backend;
use crate::launch::{Command, Launch, OWN_FOLDER, Part, Parts, SetupError};
use crate::platform::Family;
use crate::relocation::{OwnFolder, Relocation};

/// What is ready when the command is to be confined and started.
pub struct Site {
    pub stdio: Stdio,
    pub parts: Parts,
    pub own: OwnFolder,
    pub moved: Relocation,
    /// Each port that the daemon serves, the proxy's too, with the host's port that stands for it.
    pub ports: BTreeMap<u16, u16>,
}

/// Runs the sandbox to its end and returns the keeper's own exit status.
pub fn run(
    daemon: &OwnedFd,
    start: impl FnOnce(Launch, Command, &mut Site) -> Result<(Pid, Family), SetupError>,
) -> i32 {
    let left = first::leave_helper(c"airlock-keeper").and_then(|()| first::make_untraceable());
    let Ok(((launch, mut command), fds)) = framing::receive::<(Launch, Command)>(daemon) else { return 1 };
    let build = |()| {
        let mut site = Site::new(&launch, &mut command, fds)?;
        let (socket_line, signals) = (first::socket_line(&mut site.parts)?, Monitor::catch_children()?);
        let (pid, family) = start(launch, command, &mut site)?;
        Ok((Monitor::new(pid, family, signals, site.stdio.release(), socket_line), site.parts))
    };
    first::report(daemon, left.and_then(build))
}

impl Site {
    fn new(launch: &Launch, command: &mut Command, fds: Vec<OwnedFd>) -> Result<Self, SetupError> {
        let backend = launch.ability.backend;
        let (mut stdio, mut parts) = (Stdio::new(fds)?, Parts::new());

        let scratch = launch.scratch()?;
        let operation = format!("fill {scratch}");
        let own = OwnFolder::new(&launch.plan, scratch).context(&operation)?;
        let moved = Relocation::new(&launch.plan, scratch, backend != Backend::None).context(&operation)?;
        if let Some(tools) = &launch.tools {
            let (socket, program) = own.offer_tools(tools).context(&operation)?;
            symlink(&tools.program, program).and_then(|()| own.keep_on_path(command)).context(&operation)?;
            parts.push((Part::ToolSocket, socket));
        }
        // Any free port of the host's stands for each that was asked for. Only a broker can lead a local port there.
        let (mut ports, mut texts) = (BTreeMap::new(), vec![(OWN_FOLDER.into(), own.0.as_os_str().into())]);
        for (index, wanted) in launch
            .listen
            .iter()
            .enumerate()
            .filter(|(index, wanted)| *index == 0 || (backend == Backend::Landlock && wanted.is_ipv4()))
        {
            let listener =
                TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("listen on the host's loopback")?;
            let address = listener.local_addr().context("listen on the host's loopback")?;
            ports.insert(wanted.port(), address.port());
            if index == 0 {
                texts.push((format!("@{wanted}").into(), format!("@{address}").into()));
                parts.push((Part::Proxy, listener.into()));
            } else {
                parts.push((Part::LocalPort(wanted.port()), listener.into()));
            }
        }
        moved.apply(command, &texts);
        parts.extend(stdio.open_terminal()?.map(|master| (Part::Terminal, master)));
        Ok(Self { stdio, parts, own, moved, ports })
    }
}
