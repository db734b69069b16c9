//! The master side of a session's pty, and the task that writes input to it.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcgetwinsize, tcsetwinsize};
use tokio::io::Interest;
use tokio::io::unix::{AsyncFd, AsyncFdReadyGuard};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::screen::Size;
use crate::async_io::register_fd;

/// Bytes that wait to be written to the pty.
pub struct Input {
    pub bytes: Vec<u8>,
    /// Once this token is cancelled, the bytes that do not fit in the pty at once are dropped.
    pub sender_gone: CancellationToken,
    /// Is notified when all bytes are written. If the receiver is dropped before the write starts, nothing is written.
    pub written: Option<oneshot::Sender<()>>,
}

/// A non-blocking pty master. The program gets SIGHUP when the last clone is dropped.
#[derive(Clone)]
pub struct Pty(Arc<AsyncFd<OwnedFd>>);

impl Pty {
    pub fn new(master: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&master, true)?;
        Ok(Self(Arc::new(register_fd(master, Interest::READABLE | Interest::WRITABLE)?)))
    }

    pub fn size(&self) -> io::Result<Size> {
        let Winsize { ws_col: cols, ws_row: rows, .. } = tcgetwinsize(&self.0)?;
        Ok(Size { cols, rows })
    }

    pub fn resize(&self, Size { cols, rows }: Size) -> io::Result<()> {
        Ok(tcsetwinsize(&self.0, Winsize { ws_col: cols, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 })?)
    }

    /// Whether the program reads whole lines rather than single keys.
    pub fn is_canonical(&self) -> io::Result<bool> {
        Ok(tcgetattr(&self.0)?.local_modes.contains(LocalModes::ICANON))
    }

    pub async fn readable(&self) -> io::Result<AsyncFdReadyGuard<'_, OwnedFd>> {
        self.0.readable().await
    }

    /// Reads without waiting. Returns 0 once the slave side is closed.
    pub fn try_read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        match rustix::io::read(&self.0, buffer) {
            Err(Errno::IO) => Ok(0),
            result => Ok(result?),
        }
    }

    /// Writes without waiting. Fails with `BrokenPipe` once the slave side is closed.
    pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        match rustix::io::write(&self.0, bytes) {
            Err(Errno::IO) => Err(ErrorKind::BrokenPipe.into()),
            result => Ok(result?),
        }
    }

    /// Writes each input in order, until every sender is dropped.
    pub async fn write_inputs(self, mut inputs: mpsc::Receiver<Input>) -> io::Result<()> {
        while let Some(input) = inputs.recv().await {
            match self.write_input(input).await {
                Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    async fn write_input(&self, Input { bytes, sender_gone, written }: Input) -> io::Result<()> {
        if written.as_ref().is_some_and(oneshot::Sender::is_closed) {
            return Ok(());
        }
        let mut remaining = &bytes[..];
        while !remaining.is_empty() {
            let length = match self.try_write(remaining) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let write = self.0.async_io(Interest::WRITABLE, |_| self.try_write(remaining));
                    let Some(result) = sender_gone.run_until_cancelled(write).await else { return Ok(()) };
                    result?
                }
                result => result?,
            };
            remaining = &remaining[length..];
        }
        if let Some(written) = written {
            written.send(()).ok();
        }
        Ok(())
    }
}
