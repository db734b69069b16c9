//! The client of the socket inside a session: `airlock exec` and `airlock tools list`.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread::{self, JoinHandle};

use airlock_actors::Outcome;
use airlock_actors::tool_protocol::{Call, ForwardSignal, MAX_REQUEST, ToolInfo, ToolReply, ToolRequest};
use airlock_base::output::print_notice;
use airlock_base::{AbsPath, Context, framing};
use airlock_policy::language::PROGRAM_NAMES;
use nix::sys::signal::{SigSet, Signal};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::stdio::{stderr, stdin, stdout};

use crate::Error;
use crate::launcher::{ATTEMPTS, signals};
use crate::stream_copy::copy;

const SOCKET_VARIABLE: &str = "AIRLOCK_SOCKET";

/// The session's socket. An agent may clear its environment, so the usual place is tried too.
fn socket_path() -> Option<OsString> {
    let usual =
        || Some(airlock_sandbox::launch::TOOL_SOCKET).filter(|path| Path::new(path).exists()).map(Into::into);
    std::env::var_os(SOCKET_VARIABLE).or_else(usual)
}

pub fn is_inside_session() -> bool {
    socket_path().is_some()
}

/// Whether the program was called through a tool's name on a session's `PATH`.
pub fn is_tool_name(name: &OsStr) -> bool {
    let is_beside = |socket: OsString| Path::new(&socket).with_file_name("bin").join(name).is_symlink();
    !PROGRAM_NAMES.iter().any(|own| name == *own) && socket_path().is_some_and(is_beside)
}

fn request(request: &ToolRequest) -> Result<UnixStream, Error> {
    let socket =
        UnixStream::connect(socket_path().ok_or(Error::OutsideSession)?).map_err(Error::ToolsClosed)?;
    match framing::send(&socket, request, &[]) {
        // The daemon refused it half way, and has said why.
        Err(error) if framing::is_closed(&error) => Ok(socket),
        sent => {
            Ok(sent.context(format_args!("send the call (at most {MAX_REQUEST} bytes)")).map(|()| socket)?)
        }
    }
}

pub fn list() -> Result<Vec<ToolInfo>, Error> {
    match framing::receive(request(&ToolRequest::List)?).map_err(Error::ToolsClosed)?.0 {
        ToolReply::Tools(tools) => Ok(tools),
        _ => Err(Error::ToolsClosed(io::Error::other("unexpected answer"))),
    }
}

/// Runs the tool to its end, and returns its exit status.
pub fn exec(tool: &OsStr, args: &[OsString]) -> Result<u8, Error> {
    let mut outcome = call(tool, args)?;
    for _ in 1..ATTEMPTS {
        if outcome.worth_retrying {
            outcome = call(tool, args)?;
        }
    }
    outcome.notes.iter().for_each(print_notice);
    Ok(outcome.status)
}

fn call(tool: &OsStr, args: &[OsString]) -> Result<Outcome, Error> {
    let identity =
        |fd| rustix::fs::fstat(fd).map(|file| (file.st_dev, file.st_ino)).context("inspect the output");
    let socket = request(&ToolRequest::Exec(Call {
        tool: tool.to_string_lossy().into_owned(),
        args: args.to_vec(),
        cwd: std::env::current_dir().ok().map(AbsPath::from_root),
        merge_output: identity(stdout())? == identity(stderr())?,
    }))?;
    let signals = signals::catch(&[]).context("catch signals")?;
    let (mut copiers, mut told_to_end) = (Vec::new(), false);
    let outcome = loop {
        let mut events = [PollFd::new(&socket, PollFlags::IN), PollFd::new(&signals, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut events, None)).context("wait for the tool")?;
        if events[0].revents().is_empty() {
            let signal = signals.next().context("read a signal")?;
            told_to_end |= signal == Signal::SIGTERM;
            // If the exec has just ended, its last message is waiting.
            framing::send(&socket, &ForwardSignal(signal as i32), &[]).ok();
            continue;
        }
        match framing::receive(&socket).map_err(Error::ToolsClosed)? {
            (ToolReply::Started, pipes) => {
                copiers = connect_streams(pipes).context("connect the tool's streams")?
            }
            (ToolReply::SessionEnding, _) if told_to_end => {
                return Ok(Outcome::silent(128 + Signal::SIGTERM as u8));
            }
            (ToolReply::SessionEnding, _) => signals.release().context("restore signals")?,
            (ToolReply::Ended(outcome), _) => break outcome,
            (ToolReply::Tools(_), _) => {
                return Err(Error::ToolsClosed(io::Error::other("unexpected answer")));
            }
        }
    };
    signals.release().context("restore signals")?;
    for copier in copiers {
        copier
            .join()
            .unwrap_or_else(|_| Err(io::Error::other("a thread panicked")))
            .context("write the tool's output")?;
    }
    Ok(outcome)
}

/// Returns the threads that copy output. Nobody waits for the one that feeds the input.
fn connect_streams(pipes: Vec<OwnedFd>) -> io::Result<Vec<JoinHandle<io::Result<()>>>> {
    let mut pipes = pipes.into_iter();
    let feed = pipes.next().ok_or_else(|| io::Error::other("no pipes came"))?;
    thread::Builder::new().spawn(move || {
        // In the background, reading the terminal then ends the input instead of stopping the job.
        match SigSet::from(Signal::SIGTTIN)
            .thread_block()
            .map_err(io::Error::from)
            .and_then(|()| copy(stdin(), &feed))
        {
            Err(error) if error.raw_os_error() != Some(nix::libc::EIO) => {
                print_notice(format_args!("cannot read the tool's input: {error}"))
            }
            _ => {}
        }
    })?;
    pipes
        .zip([stdout(), stderr()])
        .map(|(from, to)| thread::Builder::new().spawn(move || copy(from, to)))
        .collect()
}
