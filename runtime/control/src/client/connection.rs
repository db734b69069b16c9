//! A connection to the daemon: the handshake, the request and the replies.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use airlock_base::framing::{FrameReader, FrameWriter, Received};
use airlock_base::{Context, StateDir, framing};
use rustix::process::{Pid, geteuid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::socket::{self, DAEMON_TIMEOUT};
use crate::Error;
use crate::protocol::{Hello, Intent, PROTOCOL, Reply, Request, VERSION, Welcome};
use crate::spawn::spawn_daemon;
use crate::suspended_daemon::SuspensionCheck;

/// A connection to the daemon, on which one request can be made.
pub struct Client {
    /// The socket. Its reads and writes time out after [`CHECK_INTERVAL`](crate::suspended_daemon::CHECK_INTERVAL).
    pub socket: UnixStream,
    /// The daemon's process id.
    pub pid: Pid,
}

impl Client {
    /// Connects to the running daemon. Returns `None` if there is no daemon, or if the daemon is stopping.
    pub fn connect(state: &StateDir) -> Result<Option<Self>, Error> {
        Self::connect_with(state, Intent::Request)
    }

    /// Connects to the running daemon, or starts a daemon that exits after being idle for `idle_exit`.
    pub fn connect_or_start(state: &StateDir, idle_exit: Option<Duration>) -> Result<Self, Error> {
        if let Some(client) = Self::connect_with(state, Intent::RequestOrUpgrade)? {
            return Ok(client);
        }
        state.prepare()?;
        // Concurrent launchers queue on this lock. The first starts the daemon, and the others find it running.
        let start_lock = state.open("start.lock")?;
        start_lock.lock().context("wait for another launcher to start the daemon")?;
        if let Some(client) = Self::connect_with(state, Intent::RequestOrUpgrade)? {
            return Ok(client);
        }
        spawn_daemon(state, idle_exit)?;
        Self::connect(state)?.ok_or(Error::DaemonStoppedAfterStart)
    }

    /// Sends a request that has one reply. `extract` takes the result from the reply, and returns `None` for a reply of
    /// an unexpected kind.
    pub fn request<T>(self, request: &Request, extract: impl FnOnce(Reply) -> Option<T>) -> Result<T, Error> {
        self.send(request, &[])?;
        let (reply, _) = self.receive()?;
        extract(reply).ok_or(Error::UnexpectedReply)
    }

    /// Sends a message together with descriptors.
    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> Result<(), Error> {
        let operation = "send a request to the daemon";
        let mut writer = FrameWriter::new(message).context(operation)?;
        match self.run_io(Duration::MAX, |socket| Ok(writer.advance(socket, fds)?.then_some(())))? {
            // The daemon's last reply can still be read, and explains more than this error would.
            Err(error) if framing::is_closed(&error) => Ok(()),
            result => Ok(result.context(operation)?),
        }
    }

    /// Waits for the next reply. [`Reply::Refused`] is returned as [`Error::Refused`].
    pub fn receive(&self) -> Result<Received<Reply>, Error> {
        match self.receive_within(Duration::MAX)?.map_err(Error::LostDaemon)? {
            (Reply::Refused(message), _) => Err(Error::Refused(message)),
            received => Ok(received),
        }
    }

    fn connect_with(state: &StateDir, intent: Intent) -> Result<Option<Self>, Error> {
        let Some(socket) = socket::connect(state)? else { return Ok(None) };
        let client = Self::from_socket(socket)?;
        client.send_hello(intent)?;
        client.finish_handshake()
    }

    /// Verifies that the server runs as this user, because requests can contain secrets.
    pub(super) fn from_socket(socket: UnixStream) -> Result<Self, Error> {
        let (uid, pid) =
            airlock_sandbox::platform::this_process::peer(&socket).context("identify the daemon")?;
        if uid != geteuid().as_raw() {
            return Err(Error::ForeignDaemon(uid));
        }
        Ok(Self { socket, pid })
    }

    pub(super) fn send_hello(&self, intent: Intent) -> Result<(), Error> {
        self.send(&Hello { protocol: PROTOCOL, version: VERSION.to_owned(), intent }, &[])
    }

    /// Returns `None` if the daemon exited before it responded.
    pub(super) fn receive_welcome(&self) -> Result<Option<Welcome>, Error> {
        match self.receive_within(DAEMON_TIMEOUT)? {
            Err(error) if framing::is_closed(&error) => Ok(None),
            result => {
                let (welcome, _) = result.context("complete the handshake with the daemon")?;
                Ok(Some(welcome))
            }
        }
    }

    /// Waits for the daemon's [`Welcome`], and checks its protocol. Returns `None` if the daemon is stopping or gone.
    pub(super) fn finish_handshake(self) -> Result<Option<Self>, Error> {
        match self.receive_welcome()? {
            None | Some(Welcome { is_stopping: true, .. }) => Ok(None),
            Some(Welcome { protocol: PROTOCOL, .. }) => Ok(Some(self)),
            Some(Welcome { version, protocol, sessions, .. }) => {
                Err(Error::Incompatible { version, protocol, sessions })
            }
        }
    }

    fn receive_within<T: DeserializeOwned>(
        &self,
        timeout: Duration,
    ) -> Result<io::Result<Received<T>>, Error> {
        let mut reader = FrameReader::default();
        self.run_io(timeout, |socket| reader.advance(socket))
    }

    /// Repeats `step` until it returns a value or an I/O error, which is the inner result. The outer error means that
    /// the daemon is suspended, or took longer than `timeout`.
    fn run_io<T>(
        &self,
        timeout: Duration,
        mut step: impl FnMut(BorrowedFd<'_>) -> io::Result<Option<T>>,
    ) -> Result<io::Result<T>, Error> {
        let start = Instant::now();
        let mut suspension = SuspensionCheck::new(self.pid);
        loop {
            match step(self.socket.as_fd()) {
                Ok(Some(value)) => return Ok(Ok(value)),
                Ok(None) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    suspension.check()?;
                    if start.elapsed() > timeout {
                        return Err(Error::DaemonUnresponsive(self.pid.as_raw_pid()));
                    }
                }
                Err(error) => return Ok(Err(error)),
            }
        }
    }
}
