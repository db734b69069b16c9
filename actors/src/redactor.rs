//! The actor that carries one output stream of a tool to its caller, redacted.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::OwnedSemaphorePermit;

use crate::redact::{LivePatterns, Patterns, Redaction};
use crate::supervision::{self, Fault, Node, Role, Worker};

/// What is read at once: at first, from a stream that has filled that, and from a busy one.
const CHUNKS: [usize; 3] = [4 << 10, 64 << 10, 128 << 10];
const BUSY_PIPE: usize = 256 << 10;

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
    live: LivePatterns,
    slot: Arc<OwnedSemaphorePermit>,
) -> Result<Ends, Fault> {
    let ((from_tool, for_tool), (for_client, to_client)) = (io::pipe()?, io::pipe()?);
    let mut pump = Pump {
        input: pipe::Receiver::from_owned_fd(from_tool.into())?,
        output: pipe::Sender::from_owned_fd(to_client.into())?,
        patterns: live.current(),
        live,
        redaction: Redaction::default(),
        chunk: vec![0; CHUNKS[0]],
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
    live: LivePatterns,
    /// The latest that there were.
    patterns: Option<Arc<Patterns>>,
    redaction: Redaction,
    chunk: Vec<u8>,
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
                size => {
                    self.take(size);
                    if size == self.chunk.len() {
                        self.widen();
                    }
                }
            }
        }
    }

    fn take(&mut self, size: usize) {
        self.patterns = self.live.current().or(self.patterns.take());
        match &self.patterns {
            Some(patterns) => self.redaction.push(patterns, &self.chunk[..size], self.ready.get_mut()),
            None => self.ready.get_mut().extend_from_slice(&self.chunk[..size]),
        }
    }

    /// A busy stream gets larger pipes, and so fewer switches between processes.
    fn widen(&mut self) {
        let Some(size) = CHUNKS.into_iter().find(|size| *size > self.chunk.len()) else { return };
        self.chunk.resize(size, 0);
        if size == CHUNKS[2] {
            // A user may only have so much in pipes; then these stay as they are.
            for pipe in [self.input.as_fd(), self.output.as_fd()] {
                airlock_sandbox::platform::this_process::resize_pipe(pipe, BUSY_PIPE).ok();
            }
        }
    }

    /// The tool has ended, so at most a pipe's worth is left. It is redacted now; the client, which may
    /// be behind a pager, takes it in its own time.
    fn flush(mut self, slot: Arc<OwnedSemaphorePermit>) -> io::Result<()> {
        loop {
            match rustix::io::read(&self.input, &mut self.chunk[..]) {
                Ok(0) | Err(rustix::io::Errno::AGAIN) => break,
                size => self.take(size?),
            }
        }
        self.patterns.iter().for_each(|patterns| self.redaction.finish(patterns, self.ready.get_mut()));
        let Self { mut output, mut ready, .. } = self;
        if ready.position() < ready.get_ref().len() as u64 {
            // This fails only if the client has gone, and then nobody wants the rest.
            tokio::spawn(async move { drop((output.write_all_buf(&mut ready).await, slot)) });
        }
        Ok(())
    }
}
