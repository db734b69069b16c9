//! Moves a tunnel's bytes inside the kernel, from socket to pipe to socket.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::pin::pin;

use parking_lot::Mutex;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

const PIPE_SIZE: usize = 256 << 10;
const SPARE_PIPES: usize = 4;
const FLAGS: SpliceFlags = SpliceFlags::MOVE.union(SpliceFlags::NONBLOCK);

struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
}

/// Empty pipes for one proxy's tunnels. A direction holds a pipe only while bytes are in flight, because
/// pipe buffers count against a limit that all the user's programs share.
#[derive(Default)]
pub struct Pipes(Mutex<Vec<Pipe>>);

impl Pipes {
    fn take(&self) -> io::Result<Pipe> {
        if let Some(pipe) = self.0.lock().pop() {
            return Ok(pipe);
        }
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        // Refused once the user is over that limit; the pipe then works at its smaller size.
        fcntl_setpipe_size(&writer, PIPE_SIZE).ok();
        Ok(Pipe { reader, writer })
    }

    fn put_back(&self, empty: Pipe) {
        let mut spare = self.0.lock();
        if spare.len() < SPARE_PIPES {
            spare.push(empty);
        }
    }

    /// Carries both directions until each has ended, or either fails. There is no idle timeout. The caller
    /// then closes both.
    pub async fn tunnel(&self, client: &mut TcpStream, server: &mut TcpStream) -> io::Result<()> {
        let (client, server) = (&*client, &*server);
        let (mut up, mut down) = (pin!(self.carry(client, server)), pin!(self.carry(server, client)));
        let (finished, other, rest) = tokio::select! {
            ended = &mut up => ended.map(|()| (client, server, down))?,
            ended = &mut down => ended.map(|()| (server, client, up))?,
        };
        half_close(other)?;
        tokio::select! {
            ended = rest => ended,
            gone = finished.ready(Interest::ERROR) => gone.map(drop),
        }
    }

    async fn carry(&self, from: &TcpStream, to: &TcpStream) -> io::Result<()> {
        loop {
            from.readable().await?;
            let pipe = self.take()?;
            let fill = || Ok(splice(from, None, &pipe.writer, None, PIPE_SIZE, FLAGS)?);
            let mut waiting = match from.try_io(Interest::READABLE, fill) {
                Ok(0) => {
                    self.put_back(pipe);
                    return Ok(());
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                filled => filled?,
            };
            while waiting > 0 {
                let drain = || Ok(splice(&pipe.reader, None, to, None, waiting, FLAGS)?);
                match to.async_io(Interest::WRITABLE, drain).await {
                    // The peer has stopped listening, but what it said before must still arrive.
                    Err(error)
                        if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) =>
                    {
                        return Ok(());
                    }
                    moved => waiting -= moved?,
                }
            }
            self.put_back(pipe);
            tokio::task::consume_budget().await;
        }
    }
}

fn half_close(stream: &TcpStream) -> io::Result<()> {
    match rustix::net::shutdown(stream, rustix::net::Shutdown::Write) {
        Err(rustix::io::Errno::NOTCONN) => Ok(()),
        other => Ok(other?),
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
    async fn a_tunnel_ends_when_its_client_is_gone_though_the_server_holds_on() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let pair = async || {
            (
                TcpStream::connect(listener.local_addr().unwrap()).await.unwrap(),
                listener.accept().await.unwrap().0,
            )
        };
        let ((mut client, mut near), (mut far, mut server)) = (pair().await, pair().await);
        let leave = async {
            client.shutdown().await.unwrap();
            assert_eq!(server.read(&mut [0]).await.unwrap(), 0);
            // The reset that a probe would draw.
            sockopt::set_socket_linger(&client, Some(Duration::ZERO)).unwrap();
            drop(client);
        };
        let pipes = Pipes::default();
        let (ended, ()) = tokio::join!(
            tokio::time::timeout(Duration::from_secs(20), pipes.tunnel(&mut near, &mut far)),
            leave
        );
        assert!(ended.is_ok());
    }
}
