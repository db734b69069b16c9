//! The actor that carries one output stream of a tool to its caller, redacted.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::OwnedSemaphorePermit;
use zeroize::Zeroizing;

use crate::redact::{Patterns, Redaction};
use crate::supervision::{self, Fault, Node, Role, Worker};

const CHUNK: usize = 64 << 10;

struct Redactor;

impl Worker for Redactor {
    type Message = ();
    const ROLE: Role = Role::Redactor;
}

/// The two ends of a redacted stream.
pub struct Ends {
    pub for_tool: OwnedFd,
    pub for_client: OwnedFd,
}

/// `slot` is held until the client has taken the last byte, which bounds what slow clients can pile up.
pub async fn start(
    exec: &Arc<Node>,
    label: &str,
    patterns: Arc<Patterns>,
    slot: Arc<OwnedSemaphorePermit>,
) -> Result<Ends, Fault> {
    let ((from_tool, for_tool), (for_client, to_client)) = (io::pipe()?, io::pipe()?);
    let mut pump = Pump {
        input: pipe::Receiver::from_owned_fd(from_tool.into())?,
        output: pipe::Sender::from_owned_fd(to_client.into())?,
        patterns,
        redaction: Redaction::default(),
        chunk: Zeroizing::new(vec![0; CHUNK]),
        ready: io::Cursor::default(),
    };
    supervision::start(exec, label, |node| {
        let stopping = node.stopping().clone();
        node.spawn(async move {
            match stopping.run_until_cancelled(pump.run()).await {
                // The client's reader has gone. Dropping the pump passes that on to the tool.
                Some(Err(error)) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
                Some(Err(error)) => Err(error.into()),
                Some(Ok(())) | None => Ok(pump.flush(slot)?),
            }
        });
        Ok(Redactor)
    })
    .await?;
    Ok(Ends { for_tool: for_tool.into(), for_client: for_client.into() })
}

struct Pump {
    input: pipe::Receiver,
    output: pipe::Sender,
    patterns: Arc<Patterns>,
    redaction: Redaction,
    chunk: Zeroizing<Vec<u8>>,
    /// Redacted, and not yet written.
    ready: io::Cursor<Vec<u8>>,
}

impl Pump {
    /// Reads only when all is written, so a slow client slows the tool. Cancelling it loses nothing.
    async fn run(&mut self) -> io::Result<()> {
        loop {
            self.output.write_all_buf(&mut self.ready).await?;
            self.ready.get_mut().clear();
            self.ready.set_position(0);
            match self.input.read(&mut self.chunk).await? {
                0 => return Ok(()),
                size => self.redaction.push(&self.patterns, &self.chunk[..size], self.ready.get_mut()),
            }
        }
    }

    /// The tool has ended, so at most a pipe's worth is left. It is redacted now; the client, which may
    /// be behind a pager, takes it in its own time.
    fn flush(mut self, slot: Arc<OwnedSemaphorePermit>) -> io::Result<()> {
        loop {
            match rustix::io::read(&self.input, &mut self.chunk[..]) {
                Ok(0) | Err(rustix::io::Errno::AGAIN) => break,
                size => self.redaction.push(&self.patterns, &self.chunk[..size?], self.ready.get_mut()),
            }
        }
        self.redaction.finish(&self.patterns, self.ready.get_mut());
        let Self { mut output, mut ready, .. } = self;
        if ready.position() < ready.get_ref().len() as u64 {
            // This fails only if the client has gone, and then nobody wants the rest.
            tokio::spawn(async move { drop((output.write_all_buf(&mut ready).await, slot)) });
        }
        Ok(())
    }
}
