//! Relays with `splice`, which moves bytes from socket to pipe to socket inside the kernel.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::pin::pin;

use parking_lot::Mutex;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

const PIPE_SIZE: usize = 256 << 10;
const MAX_IDLE_PIPES: usize = 4;
const FLAGS: SpliceFlags = SpliceFlags::MOVE.union(SpliceFlags::NONBLOCK);

struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
}

/// Relays the tunnels of one proxy.
#[derive(Default)]
pub struct Relay {
    /// Empty pipes. A tunnel holds a pipe only while bytes are in flight, because pipe buffers count against a limit
    /// that all of the user's programs share.
    idle_pipes: Mutex<Vec<Pipe>>,
}

impl Relay {
    /// Relays both directions until both have ended or either fails. There is no idle timeout. The caller closes both
    /// sockets afterwards.
    pub async fn run(&self, client: &mut TcpStream, server: &mut TcpStream) -> io::Result<()> {
        let (client, server) = (&*client, &*server);
        let mut upload = pin!(self.copy(client, server));
        let mut download = pin!(self.copy(server, client));
        let (finished_sender, receiver, other_direction) = tokio::select! {
            result = &mut upload => result.map(|()| (client, server, download))?,
            result = &mut download => result.map(|()| (server, client, upload))?,
        };
        shut_down_writes(receiver)?;
        // The peer that has finished sending may be gone. A keepalive probe then puts an error on its socket.
        tokio::select! {
            result = other_direction => result,
            ready = finished_sender.ready(Interest::ERROR) => ready.map(drop),
        }
    }

    /// Relays one direction until `from` has no more data or `to` accepts no more.
    async fn copy(&self, from: &TcpStream, to: &TcpStream) -> io::Result<()> {
        loop {
            from.readable().await?;
            let pipe = self.take_pipe()?;
            let fill = || Ok(splice(from, None, &pipe.writer, None, PIPE_SIZE, FLAGS)?);
            let mut buffered = match from.try_io(Interest::READABLE, fill) {
                Ok(0) => {
                    self.return_pipe(pipe);
                    return Ok(());
                }
                Ok(count) => count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                Err(error) => return Err(error),
            };
            while buffered > 0 {
                let drain = || Ok(splice(&pipe.reader, None, to, None, buffered, FLAGS)?);
                match to.async_io(Interest::WRITABLE, drain).await {
                    Ok(count) => buffered -= count,
                    // This is not a failure of the tunnel: the other direction must still deliver what the peer sent.
                    Err(error) if is_closed_by_peer(&error) => return Ok(()),
                    Err(error) => return Err(error),
                }
            }
            self.return_pipe(pipe);
            tokio::task::consume_budget().await;
        }
    }

    fn take_pipe(&self) -> io::Result<Pipe> {
        if let Some(pipe) = self.idle_pipes.lock().pop() {
            return Ok(pipe);
        }
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        // This fails once the user is over the limit on pipe buffers. The pipe then works at its smaller size.
        fcntl_setpipe_size(&writer, PIPE_SIZE).ok();
        Ok(Pipe { reader, writer })
    }

    /// `pipe` must be empty.
    fn return_pipe(&self, pipe: Pipe) {
        let mut idle_pipes = self.idle_pipes.lock();
        if idle_pipes.len() < MAX_IDLE_PIPES {
            idle_pipes.push(pipe);
        }
    }
}

fn is_closed_by_peer(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
}

fn shut_down_writes(stream: &TcpStream) -> io::Result<()> {
    match rustix::net::shutdown(stream, rustix::net::Shutdown::Write) {
        Ok(()) | Err(rustix::io::Errno::NOTCONN) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rustix::net::sockopt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_tunnel_ends_when_its_client_is_gone_even_if_the_server_stays_connected() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let pair = async || {
            (
                TcpStream::connect(listener.local_addr().unwrap()).await.unwrap(),
                listener.accept().await.unwrap().0,
            )
        };
        let (mut client, mut from_client) = pair().await;
        let (mut to_server, mut server) = pair().await;
        let disconnect = async {
            client.shutdown().await.unwrap();
            assert_eq!(server.read(&mut [0]).await.unwrap(), 0);
            // Sends the reset that a keepalive probe would provoke.
            sockopt::set_socket_linger(&client, Some(Duration::ZERO)).unwrap();
            drop(client);
        };
        let relay = Relay::default();
        let (result, ()) = tokio::join!(
            tokio::time::timeout(Duration::from_secs(20), relay.run(&mut from_client, &mut to_server)),
            disconnect
        );
        assert!(result.is_ok());
    }
}
