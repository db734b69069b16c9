//! How the helper forks on macOS, and how its keepers confine their commands.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use airlock_base::{AbsPath, Context, framing};
use rustix::process::Pid;

use super::Family;
use crate::Backend;
use crate::launch::{Command, Launch, Repairs, SetupError, TOOL_SOCKET};
use crate::process::command;
use crate::process::keeper::{self, Site};
use crate::seatbelt::Own;
use crate::sys::{self, SingleThread};

pub(crate) struct Helper(SingleThread);

impl Helper {
    pub fn new() -> io::Result<Self> {
        // With SIGCHLD ignored the kernel reaps the children.
        sys::reset_signals(&[libc::SIGCHLD, libc::SIGPIPE]);
        SingleThread::check().map(Self)
    }

    /// In place of a pidfd the daemon gets a pipe, which ends when the keeper does. That first calls `close_rest`.
    pub fn start_sandbox(&self, _: Backend, socket: OwnedFd, close_rest: impl FnOnce()) -> io::Result<()> {
        match io::pipe().and_then(|pipe| Ok((self.0.fork()?, pipe))).context("start the sandbox's keeper") {
            Ok((true, _alive)) => {
                close_rest();
                std::process::exit(keeper::run(&socket, start))
            }
            Ok((false, (exited, _))) => framing::send(&socket, &Ok::<(), SetupError>(()), &[exited.as_fd()]),
            Err(error) => framing::send(&socket, &Err::<(), SetupError>(error.into()), &[]),
        }
    }

    pub fn start_repair(&self, socket: &OwnedFd, _: &Repairs, _: &[OwnedFd]) -> io::Result<()> {
        framing::send(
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
        .context("name the pty")?;
    let program = launch
        .tools
        .as_ref()
        .map(|tools| tools.program.canonicalize().map(AbsPath::from_root))
        .transpose()
        .context("find this program")?;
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
        terminal: terminal.map(|name| AbsPath::from_root(&*name.to_string_lossy())),
    };
    let file = launch.scratch()?.join("profile.sb");
    policy.profile(&own).and_then(|text| std::fs::write(&file, text)).context("write the profile")?;
    let family = Family::marked(&site.own.0, launch.scratch()?).context("mark the sandbox")?;
    let wrapper = ["/usr/bin/sandbox-exec".into(), "-f".into(), file.as_os_str().into(), "--".into()];
    Ok((command::start(command, &site.stdio, &wrapper)?, family))
}
