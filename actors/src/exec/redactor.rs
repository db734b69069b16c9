//! The actor that copies one output stream of a tool to the tool's caller, with secrets redacted.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::OwnedSemaphorePermit;

use crate::redact::{LivePatterns, Patterns, Redaction};
use crate::supervision;
use crate::supervision::{ActorError, Node, Role, Worker};

/// The sizes of the read buffer. The buffer grows to the next size each time that a read fills it.
const CHUNK_SIZES: [usize; 3] = [4 << 10, 64 << 10, 128 << 10];
const LARGE_PIPE_SIZE: usize = 256 << 10;

struct Redactor;

impl Worker for Redactor {
    type Message = ();
    const ROLE: Role = Role::Redactor;
}

/// The two ends of a redacted stream.
pub struct RedactedPipe {
    pub for_tool: OwnedFd,
    pub for_client: OwnedFd,
}

/// Starts a redactor as a child of `exec`. `slot` is held until the client has read the last byte, which limits how
/// much output slow clients can leave pending.
pub async fn start(
    exec: &Arc<Node>,
    session: Arc<Node>,
    label: &str,
    live_patterns: LivePatterns,
    slot: Arc<OwnedSemaphorePermit>,
) -> Result<RedactedPipe, ActorError> {
    let ((from_tool, for_tool), (for_client, to_client)) = (io::pipe()?, io::pipe()?);
    let mut copier = Copier {
        input: pipe::Receiver::from_owned_fd(from_tool.into())?,
        output: pipe::Sender::from_owned_fd(to_client.into())?,
        patterns: live_patterns.current(),
        live_patterns,
        redaction: Redaction::default(),
        chunk: vec![0; CHUNK_SIZES[0]],
        redacted: io::Cursor::default(),
    };
    supervision::start(exec, label, |node| {
        let stopping = node.stopping().clone();
        node.spawn(async move {
            match stopping.run_until_cancelled(copier.run()).await {
                // The client has closed its pipe. Dropping the copier closes the tool's pipe too.
                Some(Err(error)) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
                Some(Err(error)) => Err(error.into()),
                Some(Ok(())) | None => Ok(copier.flush(&session, slot)?),
            }
        });
        Ok(Redactor)
    })
    .await?;
    Ok(RedactedPipe { for_tool: for_tool.into(), for_client: for_client.into() })
}

struct Copier {
    input: pipe::Receiver,
    output: pipe::Sender,
    live_patterns: LivePatterns,
    /// The most recent patterns. They still apply after the session has dropped its secrets.
    patterns: Option<Arc<Patterns>>,
    redaction: Redaction,
    chunk: Vec<u8>,
    /// Redacted, and not yet written.
    redacted: io::Cursor<Vec<u8>>,
}

impl Copier {
    /// Reads only after everything is written, so a slow client slows the tool. This method is cancel safe.
    async fn run(&mut self) -> io::Result<()> {
        loop {
            self.output.write_all_buf(&mut self.redacted).await?;
            self.redacted.get_mut().clear();
            self.redacted.set_position(0);
            match self.input.read(&mut self.chunk).await? {
                0 => return Ok(()),
                size => {
                    self.redact_chunk(size);
                    if size == self.chunk.len() {
                        self.grow_buffers();
                    }
                }
            }
        }
    }

    fn redact_chunk(&mut self, size: usize) {
        self.patterns = self.live_patterns.current().or(self.patterns.take());
        match &self.patterns {
            Some(patterns) => self.redaction.push(patterns, &self.chunk[..size], self.redacted.get_mut()),
            None => self.redacted.get_mut().extend_from_slice(&self.chunk[..size]),
        }
    }

    /// A busy stream gets larger buffers and pipes, which cause fewer context switches.
    fn grow_buffers(&mut self) {
        let Some(size) = CHUNK_SIZES.into_iter().find(|size| *size > self.chunk.len()) else { return };
        self.chunk.resize(size, 0);
        if size == CHUNK_SIZES[2] {
            // This fails when the user's pipes have reached the kernel's limit, and the pipe then keeps its size.
            for pipe in [self.input.as_fd(), self.output.as_fd()] {
                airlock_sandbox::platform::this_process::resize_pipe(pipe, LARGE_PIPE_SIZE).ok();
            }
        }
    }

    /// Redacts what is left in the pipe after the tool has ended. The client may be slow (behind a pager, for example),
    /// so a task of the session writes the rest and the exec can end.
    fn flush(mut self, session: &Arc<Node>, slot: Arc<OwnedSemaphorePermit>) -> io::Result<()> {
        loop {
            match rustix::io::read(&self.input, &mut self.chunk[..]) {
                Ok(0) | Err(rustix::io::Errno::AGAIN) => break,
                size => self.redact_chunk(size?),
            }
        }
        if let Some(patterns) = &self.patterns {
            self.redaction.finish(patterns, self.redacted.get_mut());
        }
        let Self { mut output, mut redacted, .. } = self;
        if redacted.position() < redacted.get_ref().len() as u64 {
            // The write fails only if the client is gone.
            session.spawn(async move {
                output.write_all_buf(&mut redacted).await.ok();
                drop(slot);
                Ok(())
            });
        }
        Ok(())
    }
}
