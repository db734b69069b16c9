//! A sandbox's PID 1 or keeper, as the daemon holds it: a pidfd and a socket.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use airlock_base::framing::Received;
use airlock_base::{Context, framing};
use airlock_sandbox::Backend;
use airlock_sandbox::launch::{Ready, SetupError, SetupErrorKind, ToHelper};
use airlock_sandbox::platform::this_process;
use rustix::process::Signal;
use serde::Serialize;
use tokio::io::unix::AsyncFd;

use crate::supervision::Service;
use crate::{Channel, Receiver, Sender, channel, spawner};

pub struct FirstProcess {
    pub sender: Sender,
    pub receiver: Option<Receiver>,
    process: Process,
}

/// When it has exited, so has every process of its sandbox.
struct Process(AsyncFd<OwnedFd>, Backend);

impl Process {
    /// A keeper must live to end the rest, which it does once its socket has closed.
    fn kill(&self) {
        let signal = if self.1 == Backend::Namespaces { Signal::KILL } else { Signal::CONT };
        if let Err(error) = this_process::signal(self.0.get_ref(), signal) {
            tracing::error!("cannot kill a sandbox: {error}");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

impl FirstProcess {
    /// Has the helper fork one, which waits to be told what to build.
    pub async fn fork(spawner: &Service<spawner::Request>, backend: Backend) -> Result<Self, SetupError> {
        let operation = "get a sandbox from the helper";
        let (Channel { sender, mut receiver }, helper_ended) =
            spawner::request(spawner, ToHelper::Sandbox(backend), &[]).await.context(operation)?;
        // If it ends between the fork and its answer, what it has forked keeps the channel open.
        let (born, mut fds) = tokio::select! {
            biased;
            answer = receiver.receive::<Result<(), SetupError>>() => answer.context(operation)?,
            () = helper_ended.cancelled() => return Err(SetupError::new(operation, "it has ended; try again")),
        };
        born?;
        let pidfd = fds.pop().ok_or_else(|| SetupError::new(operation, "no pidfd came"))?;
        let process = Process(channel::readable(pidfd).context(operation)?, backend);
        Ok(Self { sender, receiver: Some(receiver), process })
    }

    /// Sends the message that holds the command, and returns once that runs.
    pub async fn start(
        &mut self,
        message: &impl Serialize,
        stdio: &[OwnedFd],
    ) -> Result<Received<Ready>, SetupError> {
        let operation = "set up the sandbox";
        let receiver = self.receiver.as_mut().ok_or_else(|| SetupError::new(operation, "it runs already"))?;
        let outdated =
            |error| SetupError { kind: SetupErrorKind::Outdated, ..SetupError::new(operation, error) };
        match self.sender.send(message, &stdio.iter().map(AsFd::as_fd).collect::<Vec<_>>()).await {
            // It never had the command.
            Err(error) if framing::is_closed(&error) => return Err(outdated(error)),
            sent => sent.context(operation)?,
        }
        match receiver.receive::<Result<Ready, SetupError>>().await {
            // It died with the command unread. After a plain end of file the command may have run.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => Err(outdated(error)),
            received => {
                let (ready, fds) = received.context(operation)?;
                Ok((ready?, fds))
            }
        }
    }

    pub async fn exited(&self) -> io::Result<()> {
        self.process.0.readable().await.map(drop)
    }

    /// Returns when nothing of its sandbox is left.
    pub async fn end(self) {
        drop((self.sender, self.receiver));
        self.process.kill();
        if let Err(error) = self.process.0.readable().await {
            tracing::error!("cannot wait for a sandbox to end: {error}");
        }
    }
}
