//! The descriptor that carries a client's keys and its output.

use std::io;
use std::os::fd::OwnedFd;

use airlock_actors::registered;
use rustix::termios::{LocalModes, isatty, tcgetattr};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Line {
    fd: AsyncFd<OwnedFd>,
    is_terminal: bool,
}

impl Line {
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&fd, true)?;
        Ok(Self { is_terminal: isatty(&fd), fd: registered(fd, Interest::READABLE | Interest::WRITABLE)? })
    }

    /// `None` if the line has hung up, and nothing if its keys are no longer the client's.
    pub async fn read<'a>(&self, keys: &'a mut [u8]) -> Option<&'a [u8]> {
        loop {
            let mut ready = self.fd.readable().await.ok()?;
            // A shell has taken back its terminal from a client that was stopped.
            if self.is_terminal && tcgetattr(&self.fd).ok()?.local_modes.contains(LocalModes::ISIG) {
                return Some(&[]);
            }
            if let Ok(read) = ready.try_io(|fd| Ok(rustix::io::read(fd, &mut *keys)?)) {
                let size = read.ok().filter(|size| *size > 0)?;
                if size < keys.len() && !ready.ready().is_read_closed() {
                    ready.clear_ready();
                }
                return Some(&keys[..size]);
            }
        }
    }

    pub async fn write(&self, mut output: &[u8]) -> io::Result<()> {
        while !output.is_empty() {
            output = &output
                [self.fd.async_io(Interest::WRITABLE, |fd| Ok(rustix::io::write(fd, output)?)).await?..];
        }
        Ok(())
    }
}
