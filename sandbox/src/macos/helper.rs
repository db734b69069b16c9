//! How the helper forks on macOS, and how its keepers confine their commands.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::process::Pid;

use super::Family;
use crate::launch::{Command, During, Launch, Repairs, SetupError, TOOL_SOCKET};
use crate::process::command;
use crate::process::keeper::{self, Site};
use crate::seatbelt::Own;
use crate::sys::{self, SingleThread};
use crate::{AbsPath, Backend, wire};

pub(crate) struct Helper(SingleThread);

impl Helper {
    pub fn new() -> io::Result<Self> {
        // With SIGCHLD ignored the kernel reaps the children.
        sys::reset_signals(&[libc::SIGCHLD, libc::SIGPIPE]);
        SingleThread::check().map(Self)
    }

    /// In place of a pidfd the daemon gets a pipe, which ends when the keeper does. That first calls `close_rest`.
    pub fn start_sandbox(&self, _: Backend, socket: OwnedFd, close_rest: impl FnOnce()) -> io::Result<()> {
        match io::pipe().and_then(|pipe| Ok((self.0.fork()?, pipe))).during("start the sandbox's keeper") {
            Ok((true, _alive)) => {
                close_rest();
                std::process::exit(keeper::run(&socket, start))
            }
            Ok((false, (exited, _))) => wire::send(&socket, &Ok::<(), SetupError>(()), &[exited.as_fd()]),
            Err(error) => wire::send(&socket, &Err::<(), _>(error), &[]),
        }
    }

    pub fn start_repair(&self, socket: &OwnedFd, _: &Repairs, _: &[OwnedFd]) -> io::Result<()> {
        wire::send(
            socket,
            &Err::<(), _>(SetupError::new(
                "protect a path again",
                "a profile goes by names, and needs no repair",
            )),
            &[],
        )
    }
}

fn start(launch: Launch, command: Command, site: &mut Site) -> Result<(Pid, Family), SetupError> {
    let policy = match (launch.ability.backend, &launch.seatbelt) {
        (Backend::None, _) => {
            return Ok((command::start(command, &site.stdio, &[])?, Family::Session));
        }
        (_, policy) => {
            policy.as_ref().ok_or_else(|| SetupError::new("write the profile", "no policy came"))?
        }
    };
    let terminal = site
        .stdio
        .kept
        .terminal
        .as_ref()
        .map(|pty| rustix::termios::ttyname(pty, Vec::new()))
        .transpose()
        .during("name the pty")?;
    let program = launch
        .tools
        .as_ref()
        .map(|tools| tools.program.canonicalize().map(AbsPath::at))
        .transpose()
        .during("find this program")?;
    let own = Own {
        readable: program
            .into_iter()
            .chain([site.own.0.clone()])
            .chain(site.moved.home_copy().cloned())
            .collect(),
        writable: site.moved.folders.values().cloned().collect(),
        tool_socket: site.own.place(TOOL_SOCKET),
        proxy_port: site
            .ports
            .values()
            .copied()
            .next()
            .ok_or_else(|| SetupError::new("write the profile", "the proxy has no port"))?,
        terminal: terminal.map(|name| AbsPath::at(&*name.to_string_lossy())),
    };
    let file = launch.scratch()?.join("profile.sb");
    policy.profile(&own).and_then(|text| std::fs::write(&file, text)).during("write the profile")?;
    let family = Family::marked(&site.own.0, launch.scratch()?).during("mark the sandbox")?;
    let wrapper = ["/usr/bin/sandbox-exec".into(), "-f".into(), file.as_os_str().into(), "--".into()];
    Ok((command::start(command, &site.stdio, &wrapper)?, family))
}
