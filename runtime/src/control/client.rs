//! The command line's side of the control socket. It blocks, and starts no async runtime.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use airlock_sandbox::platform::this_process;
use airlock_sandbox::wire::{self, Received};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, geteuid};

use super::protocol::{Hello, Intent, PROTOCOL, Reply, Request, VERSION, Welcome};
use crate::state_dir::StateDir;
use crate::{Context, Error, daemon};

/// How long a daemon gets to answer a greeting, or to stop.
const PATIENCE: Duration = Duration::from_secs(30);

/// How long a daemon may be seen without its socket.
const SOCKETLESS: Duration = Duration::from_secs(3);

/// A connection on which one request can be made.
pub struct Client {
    pub socket: UnixStream,
}

/// A greeting that is under way, so that the daemon wakes up while a launcher reads its policy.
pub struct Knock(UnixStream, Instant);

impl Knock {
    /// Whatever goes wrong here goes wrong again in [`Client::connect_or_start`], which says so.
    pub fn at(state: &StateDir) -> Option<Self> {
        let (socket, _) = dial(state).ok()??;
        say_hello(&socket, Intent::AskCurrent).ok().map(|()| Self(socket, Instant::now()))
    }

    /// `None` if the daemon is stopping, or may have tired of waiting.
    pub fn enter(self) -> Result<Option<Client>, Error> {
        let is_welcome = self.1.elapsed() < PATIENCE / 2 && takes_requests(await_welcome(&self.0, Ok(()))?)?;
        Ok(is_welcome.then_some(Client { socket: self.0 }))
    }
}

impl Client {
    /// The running daemon, if there is one.
    pub fn connect(state: &StateDir) -> Result<Option<Self>, Error> {
        Self::connect_for(state, Intent::Ask)
    }

    /// The running daemon, or a new one that exits after being idle for `idle_exit`.
    pub fn connect_or_start(state: &StateDir, idle_exit: Option<Duration>) -> Result<Self, Error> {
        if let Some(client) = Self::connect_for(state, Intent::AskCurrent)? {
            return Ok(client);
        }
        state.prepare()?;
        // Launchers that race queue here, and all but the first find a daemon.
        let turn = state.open("start.lock")?;
        turn.lock().context("wait for another launcher to start the daemon")?;
        if let Some(client) = Self::connect_for(state, Intent::AskCurrent)? {
            return Ok(client);
        }
        daemon::start_detached(state, idle_exit)?;
        Self::connect(state)?.ok_or_else(|| {
            Error::DaemonStart("it stopped at once; see daemon.log in the state directory".into())
        })
    }

    fn connect_for(state: &StateDir, intent: Intent) -> Result<Option<Self>, Error> {
        let Some((socket, _)) = dial(state)? else { return Ok(None) };
        Ok(takes_requests(greet(&socket, intent)?)?.then_some(Self { socket }))
    }

    pub fn send(&self, message: &impl serde::Serialize, fds: &[BorrowedFd<'_>]) -> Result<(), Error> {
        match wire::send(&self.socket, message, fds) {
            // What the daemon said last can still be read, and says more.
            Err(error) if wire::is_closed(&error) => Ok(()),
            sent => sent.context("send a request to the daemon"),
        }
    }

    pub fn receive(&self) -> Result<Received<Reply>, Error> {
        match wire::receive(&self.socket).map_err(Error::LostDaemon)? {
            (Reply::Refused(message), _) => Err(Error::Refused(message)),
            received => Ok(received),
        }
    }

    /// Makes a request that has one reply, from which `pick` takes the answer.
    pub fn ask<T>(self, request: &Request, pick: impl FnOnce(Reply) -> Option<T>) -> Result<T, Error> {
        self.send(request, &[])?;
        pick(self.receive()?.0)
            .ok_or_else(|| Error::LostDaemon(io::Error::other("it gave an unexpected answer")))
    }
}

/// Stops the daemon, of whatever version, and waits until it has exited. Says whether there was one.
pub fn stop_daemon(state: &StateDir, force: bool) -> Result<bool, Error> {
    let Some((socket, pid)) = dial(state)? else { return Ok(false) };
    let Some(process) = this_process::watch(pid).context("watch the daemon's process")? else {
        return Ok(false);
    };
    if let Some(Welcome { retiring: false, sessions, .. }) =
        greet(&socket, if force { Intent::ForceStop } else { Intent::Stop })?
    {
        return Err(Error::Busy(sessions));
    }
    drop(socket);
    let limit = Timespec { tv_sec: PATIENCE.as_secs() as i64, tv_nsec: 0 };
    let exited = poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&limit)).map_err(io::Error::from);
    let exited = exited.and_then(|ready| if ready == 0 { Err(ErrorKind::TimedOut.into()) } else { Ok(true) });
    exited.context(format_args!("wait for the daemon (pid {pid}) to exit"))
}

fn dial(state: &StateDir) -> Result<Option<(UnixStream, Pid)>, Error> {
    state.check()?;
    let path = state.socket();
    let start = Instant::now();
    let socket = loop {
        match UnixStream::connect(&path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {}
            connected => break connected.context(format_args!("connect to {path}"))?,
        }
        // A daemon without a socket is just starting or just exiting, unless the socket was removed.
        match daemon::lock_holder(state)? {
            None => return Ok(None),
            Some(pid) if start.elapsed() > SOCKETLESS => return Err(Error::SocketGone { path, pid }),
            Some(_) => std::thread::sleep(Duration::from_millis(2)),
        }
    };
    // Secrets go down this socket, so the client checks the server as the server checks the client.
    let (user, process) = this_process::peer(&socket).context("identify the daemon")?;
    if user != geteuid().as_raw() {
        return Err(Error::ForeignDaemon(user));
    }
    Ok(Some((socket, process)))
}

fn greet(socket: &UnixStream, intent: Intent) -> Result<Option<Welcome>, Error> {
    await_welcome(socket, say_hello(socket, intent))
}

fn say_hello(socket: &UnixStream, intent: Intent) -> io::Result<()> {
    wire::send(socket, &Hello { protocol: PROTOCOL, version: VERSION.to_owned(), intent }, &[])
}

/// `None` if the daemon exited before it answered.
fn await_welcome(socket: &UnixStream, said: io::Result<()>) -> Result<Option<Welcome>, Error> {
    let receive = |()| {
        socket.set_read_timeout(Some(PATIENCE))?;
        let (welcome, _) = wire::receive(socket)?;
        socket.set_read_timeout(None).map(|()| welcome)
    };
    match said.and_then(receive) {
        Err(error) if wire::is_closed(&error) => Ok(None),
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            Err(io::Error::other("it does not answer; end its process, and try again"))
                .context("greet the daemon")
        }
        welcome => welcome.map(Some).context("greet the daemon"),
    }
}

fn takes_requests(welcome: Option<Welcome>) -> Result<bool, Error> {
    match welcome {
        None | Some(Welcome { retiring: true, .. }) => Ok(false),
        Some(Welcome { protocol: PROTOCOL, .. }) => Ok(true),
        Some(Welcome { version, protocol, sessions, .. }) => {
            Err(Error::Incompatible { version, protocol, sessions })
        }
    }
}
