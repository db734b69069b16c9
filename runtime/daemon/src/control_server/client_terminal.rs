//! The descriptor that carries an attached client's input and output. It is the client's terminal, if the client can
//! pass that to the daemon.

use std::io;
use std::os::fd::OwnedFd;

use airlock_actors::register_fd;
use rustix::termios::{LocalModes, isatty, tcgetattr};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct ClientTerminal {
    fd: AsyncFd<OwnedFd>,
    is_tty: bool,
}

pub enum Input<'a> {
    Bytes(&'a [u8]),
    /// The client was suspended and its shell has taken the terminal back, so the input is meant for that shell.
    TakenBack,
    /// The descriptor is closed or has failed.
    HungUp,
}

impl ClientTerminal {
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&fd, true)?;
        Ok(Self { is_tty: isatty(&fd), fd: register_fd(fd, Interest::READABLE | Interest::WRITABLE)? })
    }

    pub async fn read<'a>(&self, buffer: &'a mut [u8]) -> Input<'a> {
        loop {
            let Ok(mut readiness) = self.fd.readable().await else { return Input::HungUp };
            if self.is_tty {
                let Ok(termios) = tcgetattr(&self.fd) else { return Input::HungUp };
                // The client keeps its terminal in raw mode, in which ISIG is off.
                if termios.local_modes.contains(LocalModes::ISIG) {
                    return Input::TakenBack;
                }
            }
            match readiness.try_io(|fd| Ok(rustix::io::read(fd, &mut *buffer)?)) {
                Err(_would_block) => {}
                Ok(Ok(0) | Err(_)) => return Input::HungUp,
                Ok(Ok(size)) => {
                    // A short read has emptied the descriptor, so another read would only fail with EAGAIN.
                    if size < buffer.len() && !readiness.ready().is_read_closed() {
                        readiness.clear_ready();
                    }
                    return Input::Bytes(&buffer[..size]);
                }
            }
        }
    }

    pub async fn write(&self, mut output: &[u8]) -> io::Result<()> {
        while !output.is_empty() {
            let written =
                self.fd.async_io(Interest::WRITABLE, |fd| Ok(rustix::io::write(fd, output)?)).await?;
            output = &output[written..];
        }
        Ok(())
    }
}
