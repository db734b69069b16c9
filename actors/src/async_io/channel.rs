//! Sends and receives the frames of [`airlock_base::framing`] on tokio.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use airlock_base::framing::{FrameReader, FrameWriter, Received};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::UnixStream;

/// Both directions of one socket. It closes when both halves are dropped.
pub struct Channel {
    /// The sending half.
    pub sender: Sender,
    /// The receiving half.
    pub receiver: Receiver,
}

impl Channel {
    /// A channel on `stream`, whose incoming frames must be within the limits of `reader`.
    pub fn new(stream: UnixStream, reader: FrameReader) -> Self {
        let stream = Arc::new(stream);
        Self { sender: Sender(stream.clone()), receiver: Receiver { stream, reader } }
    }

    /// A channel to a trusted peer, on a socket that is not registered with tokio yet.
    pub fn adopt(socket: impl Into<std::os::unix::net::UnixStream>) -> io::Result<Self> {
        let socket = socket.into();
        socket.set_nonblocking(true)?;
        Ok(Self::new(UnixStream::from_std(socket)?, FrameReader::default()))
    }

    /// A channel, and its other end for another process.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (local, remote) = std::os::unix::net::UnixStream::pair()?;
        Ok((Self::adopt(local)?, remote.into()))
    }
}

/// The sending half.
pub struct Sender(Arc<UnixStream>);

impl Sender {
    /// Sends one message. Cancelling the future can leave a large frame partly sent.
    pub async fn send(&mut self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut frame = FrameWriter::new(message)?;
        loop {
            // tokio considers a new socket not ready until it has polled the socket once, so try the write first.
            let is_complete = match frame.advance(self.0.as_fd(), fds) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.0.async_io(Interest::WRITABLE, || frame.advance(self.0.as_fd(), fds)).await?
                }
                other => other?,
            };
            if is_complete {
                return Ok(());
            }
        }
    }
}

/// The receiving half.
pub struct Receiver {
    stream: Arc<UnixStream>,
    reader: FrameReader,
}

impl Receiver {
    /// Receives one message. This method is cancel safe.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Received<T>> {
        loop {
            let read = || self.reader.advance(self.stream.as_fd());
            if let Some(received) = self.stream.async_io(Interest::READABLE, read).await? {
                return Ok(received);
            }
        }
    }
}

/// Accepts the next client. Retries after an error, such as a shortage of descriptors.
pub(crate) async fn accept(listener: &tokio::net::UnixListener) -> io::Result<UnixStream> {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return Ok(stream),
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return Err(error),
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
        }
    }
}

/// Registers a listening Unix socket with tokio.
pub(crate) fn listener(
    socket: impl Into<std::os::unix::net::UnixListener>,
) -> io::Result<tokio::net::UnixListener> {
    let socket = socket.into();
    socket.set_nonblocking(true)?;
    tokio::net::UnixListener::from_std(socket)
}

/// Registers a descriptor with tokio, to wait until it can be read.
pub(crate) fn readable(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    register_fd(fd, Interest::READABLE)
}

/// Registers a descriptor with tokio.
#[allow(deprecated, reason = "unsound only for a type that can swap its descriptor, which `OwnedFd` cannot")]
pub fn register_fd(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    AsyncFd::with_interest(fd, interest)
}
