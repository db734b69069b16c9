//! The command line's side of the control socket. It blocks, and starts no async runtime.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use airlock_base::framing::{FrameReader, FrameWriter, Received};
use airlock_base::{AbsPath, Context, StateDir, framing};
use airlock_sandbox::platform::this_process;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, geteuid};
use serde::de::DeserializeOwned;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::Error;
use crate::protocol::{Hello, Intent, PROTOCOL, Reply, Request, VERSION, Welcome};
use crate::stopped::{CHECK_PAUSE, StopCheck, require_running};

/// How long a daemon gets to answer a greeting, or to stop.
const PATIENCE: Duration = Duration::from_secs(30);

/// How long a daemon may be seen without its socket.
const SOCKETLESS: Duration = Duration::from_secs(3);

/// A connection on which one request can be made.
pub struct Client {
    /// A read or a write on it times out after [`CHECK_PAUSE`].
    pub socket: UnixStream,
    pub pid: Pid,
}

/// A greeting that is under way, so that the daemon wakes up while a launcher reads its policy.
pub struct Knock(Client, Instant);

impl Knock {
    /// Whatever goes wrong here goes wrong again in [`Client::connect_or_start`], which says so.
    pub fn at(state: &StateDir) -> Option<Self> {
        state.check().ok()?;
        let client = Client::identify(connect_now(&state.socket()).ok()?).ok()?;
        client.say_hello(Intent::AskCurrent).ok().map(|()| Self(client, Instant::now()))
    }

    /// `None` if the daemon is stopping, or may have tired of waiting.
    pub fn enter(self) -> Result<Option<Client>, Error> {
        let is_welcome = self.1.elapsed() < PATIENCE / 2 && takes_requests(self.0.await_welcome()?)?;
        Ok(is_welcome.then_some(self.0))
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
        crate::start::start_detached(state, idle_exit)?;
        Self::connect(state)?.ok_or_else(|| {
            Error::DaemonStart("it stopped at once; see daemon.log in the state directory".into())
        })
    }

    fn connect_for(state: &StateDir, intent: Intent) -> Result<Option<Self>, Error> {
        let Some(client) = dial(state)? else { return Ok(None) };
        Ok(takes_requests(client.greet(intent)?)?.then_some(client))
    }

    /// Secrets go down this socket, so the client checks the server as the server checks the client.
    fn identify(socket: UnixStream) -> Result<Self, Error> {
        let (user, pid) = this_process::peer(&socket).context("identify the daemon")?;
        if user != geteuid().as_raw() {
            return Err(Error::ForeignDaemon(user));
        }
        Ok(Self { socket, pid })
    }

    fn greet(&self, intent: Intent) -> Result<Option<Welcome>, Error> {
        self.say_hello(intent).and_then(|()| self.await_welcome())
    }

    fn say_hello(&self, intent: Intent) -> Result<(), Error> {
        self.send(&Hello { protocol: PROTOCOL, version: VERSION.to_owned(), intent }, &[])
    }

    /// `None` if the daemon exited before it answered.
    fn await_welcome(&self) -> Result<Option<Welcome>, Error> {
        match self.receive_within(PATIENCE)? {
            Err(error) if framing::is_closed(&error) => Ok(None),
            received => Ok(received.map(|(welcome, _)| Some(welcome)).context("greet the daemon")?),
        }
    }

    pub fn send(&self, message: &impl serde::Serialize, fds: &[BorrowedFd<'_>]) -> Result<(), Error> {
        let operation = "send a request to the daemon";
        let mut frame = FrameWriter::new(message).context(operation)?;
        match self.transfer(Duration::MAX, |socket| Ok(frame.advance(socket, fds)?.then_some(())))? {
            // What the daemon said last can still be read, and says more.
            Err(error) if framing::is_closed(&error) => Ok(()),
            sent => Ok(sent.context(operation)?),
        }
    }

    pub fn receive(&self) -> Result<Received<Reply>, Error> {
        match self.receive_within(Duration::MAX)?.map_err(Error::LostDaemon)? {
            (Reply::Refused(message), _) => Err(Error::Refused(message)),
            received => Ok(received),
        }
    }

    fn receive_within<T: DeserializeOwned>(&self, limit: Duration) -> Result<io::Result<Received<T>>, Error> {
        let mut inbox = FrameReader::default();
        self.transfer(limit, |socket| inbox.advance(socket))
    }

    /// Repeats `step` until it has a result. The outer error is for a daemon that is stopped, or takes longer than `limit`.
    fn transfer<T>(
        &self,
        limit: Duration,
        mut step: impl FnMut(BorrowedFd<'_>) -> io::Result<Option<T>>,
    ) -> Result<io::Result<T>, Error> {
        let (start, mut stop) = (Instant::now(), StopCheck::new(self.pid));
        loop {
            match step(self.socket.as_fd()).transpose() {
                Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => stop.check()?,
                Some(result) => return Ok(result),
                None => continue,
            }
            if start.elapsed() > limit {
                return Err(Error::DaemonSilent(self.pid.as_raw_pid()));
            }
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
    let Some(client) = dial(state)? else { return Ok(false) };
    let pid = client.pid;
    // A request that a stopped daemon cannot answer would still end its sessions once it is continued.
    require_running(pid)?;
    let Some(process) = this_process::watch(pid).context("watch the daemon's process")? else {
        return Ok(false);
    };
    if let Some(Welcome { retiring: false, sessions, .. }) =
        client.greet(if force { Intent::ForceStop } else { Intent::Stop })?
    {
        return Err(Error::Busy(sessions));
    }
    drop(client);
    let (start, mut stop) = (Instant::now(), StopCheck::new(pid));
    let pause = Timespec { tv_sec: 0, tv_nsec: CHECK_PAUSE.subsec_nanos().into() };
    while start.elapsed() < PATIENCE {
        let exited =
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&pause)));
        if exited.context(format_args!("wait for the daemon (pid {pid}) to exit"))? > 0 {
            return Ok(true);
        }
        stop.check()?;
    }
    Err(Error::DaemonNotExited(pid.as_raw_pid()))
}

fn dial(state: &StateDir) -> Result<Option<Client>, Error> {
    state.check()?;
    let (path, start) = (state.socket(), Instant::now());
    loop {
        let is_backlog_full = match connect_now(&path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => false,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => true,
            connected => {
                return Client::identify(connected.context(format_args!("connect to {path}"))?).map(Some);
            }
        };
        // A daemon without a socket is just starting or just exiting, unless the socket was removed.
        let Some(holder) = crate::start::lock_holder(state)? else { return Ok(None) };
        // The file is empty for a moment as a daemon starts.
        let pid = holder.parse().ok().filter(|pid| *pid > 0).and_then(Pid::from_raw);
        pid.map(require_running).transpose()?;
        match pid.filter(|_| is_backlog_full) {
            Some(pid) if start.elapsed() > PATIENCE => return Err(Error::DaemonSilent(pid.as_raw_pid())),
            None if start.elapsed() > SOCKETLESS => return Err(Error::SocketGone { path, pid: holder }),
            _ => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

/// With the timeout, this does not wait for ever on a daemon that accepts no connection.
fn connect_now(path: &AbsPath) -> io::Result<UnixStream> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_write_timeout(Some(CHECK_PAUSE))?;
    socket.set_read_timeout(Some(CHECK_PAUSE))?;
    socket.connect(&SockAddr::unix(path)?)?;
    Ok(OwnedFd::from(socket).into())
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
