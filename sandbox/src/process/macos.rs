//! The helper and the keeper on macOS. The keeper starts the command under `sandbox-exec`, with a generated
//! [profile](crate::seatbelt).

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use airlock_base::{AbsPath, Context, framing};
use rustix::process::Pid;

use super::command;
use super::keeper::{self, KeeperSetup};
use crate::backend::Backend;
use crate::backend::seatbelt::KeeperResources;
use crate::launch::{Command, GrantMount, Launch, MaskUpdate, RepairRequest, SetupError, TOOL_SOCKET};
use crate::sys::macos::ProcessSet;
use crate::sys::{self, SingleThread};
use crate::write_protocol::VersionMount;

pub struct Helper {
    single_thread: SingleThread,
}

impl Helper {
    pub fn new() -> io::Result<Self> {
        // With SIGCHLD ignored, the kernel reaps the helper's children.
        sys::reset_signals(&[libc::SIGCHLD, libc::SIGPIPE]);
        Ok(Self { single_thread: SingleThread::check()? })
    }

    /// Forks a keeper, which first calls `close_parent_fds` and then serves `socket`.
    ///
    /// macOS has no pidfds. The response instead carries a pipe that reaches its end when the keeper exits.
    pub fn start_sandbox(
        &self,
        _: Backend,
        socket: OwnedFd,
        close_parent_fds: impl FnOnce(),
    ) -> io::Result<()> {
        let forked = io::pipe().and_then(|pipe| Ok((self.single_thread.fork()?, pipe)));
        let (is_child, (exit_reader, _exit_writer)) = match forked.context("start the sandbox's keeper") {
            Ok(forked) => forked,
            Err(error) => return framing::send(&socket, &Err::<(), SetupError>(error.into()), &[]),
        };
        if is_child {
            close_parent_fds();
            std::process::exit(keeper::run(&socket, start_command));
        }
        framing::send(&socket, &Ok::<(), SetupError>(()), &[exit_reader.as_fd()])
    }

    /// Always responds with an error.
    pub fn start_repair(&self, socket: &OwnedFd, _: &RepairRequest, _: &[OwnedFd]) -> io::Result<()> {
        let error =
            SetupError::new("protect a path again", "a Seatbelt profile matches paths, and needs no repair");
        framing::send(socket, &Err::<(), _>(error), &[])
    }

    /// Always responds with an error.
    pub fn start_mask_update(&self, socket: &OwnedFd, _: &MaskUpdate, _: &[OwnedFd]) -> io::Result<()> {
        framing::send(socket, &Err::<(), _>(SetupError::new("update an overlay", "macOS has none")), &[])
    }

    /// Always responds with an error.
    pub fn start_mounting_grant(&self, socket: &OwnedFd, _: &GrantMount, _: &[OwnedFd]) -> io::Result<()> {
        framing::send(socket, &Err::<(), _>(SetupError::new("mount a path", "macOS has no mounts")), &[])
    }

    /// Always responds with an error.
    pub fn start_mounting_versions(
        &self,
        socket: &OwnedFd,
        _: &[VersionMount],
        _: &[OwnedFd],
    ) -> io::Result<()> {
        framing::send(
            socket,
            &Err::<(), _>(SetupError::new("mount a held file", "macOS has no write broker")),
            &[],
        )
    }
}

fn start_command(
    launch: Launch,
    command: Command,
    setup: &mut KeeperSetup,
) -> Result<(Pid, ProcessSet), SetupError> {
    if launch.support.backend == Backend::None {
        return Ok((command::spawn(command, &setup.stdio, &[])?, ProcessSet::Session));
    }
    let Some(policy) = &launch.seatbelt else {
        return Err(SetupError::new("write the profile", "the launch request has no Seatbelt policy"));
    };
    let resources = keeper_resources(&launch, setup)?;
    let scratch = launch.scratch()?;
    let profile_path = scratch.join("profile.sb");
    policy
        .profile(&resources)
        .and_then(|text| std::fs::write(&profile_path, text))
        .context("write the profile")?;
    let processes = ProcessSet::marked(&setup.airlock_folder.path, scratch).context("mark the sandbox")?;
    let wrapper = ["/usr/bin/sandbox-exec".into(), "-f".into(), profile_path.as_os_str().into(), "--".into()];
    Ok((command::spawn(command, &setup.stdio, &wrapper)?, processes))
}

fn keeper_resources(launch: &Launch, setup: &KeeperSetup) -> Result<KeeperResources, SetupError> {
    let mut terminal = None;
    if let Some(pty) = &setup.stdio.retained.terminal {
        let name = rustix::termios::ttyname(pty, Vec::new()).context("name the pty")?;
        terminal = Some(AbsPath::from_root(&*name.to_string_lossy()));
    }
    let mut readable = Vec::new();
    if let Some(tools) = &launch.tools {
        readable.push(AbsPath::from_root(tools.program.canonicalize().context("find this program")?));
    }
    readable.push(setup.airlock_folder.path.clone());
    readable.extend(setup.relocation.home_mirror().cloned());
    // With the `seatbelt` backend, the proxy is the keeper's only listener.
    let Some(&proxy_port) = setup.port_map.values().next() else {
        return Err(SetupError::new("write the profile", "the proxy has no port"));
    };
    Ok(KeeperResources {
        readable,
        writable: setup.relocation.folders.values().cloned().collect(),
        tool_socket: setup.airlock_folder.real_path(TOOL_SOCKET),
        proxy_port,
        terminal,
    })
}
