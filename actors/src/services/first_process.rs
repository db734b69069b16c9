//! The daemon's handle to a sandbox's first process (its PID 1 or its keeper): a pidfd and a socket.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use airlock_base::framing::Received;
use airlock_base::{Context, framing};
use airlock_sandbox::Backend;
use airlock_sandbox::launch::{LaunchResponse, SetupError, SetupErrorKind, ToHelper};
use rustix::process::Signal;
use serde::Serialize;
use tokio::io::unix::AsyncFd;

use crate::async_io::{Channel, Receiver, Sender, channel};
use crate::services::spawner;
use crate::supervision::Service;

pub struct FirstProcess {
    pub sender: Sender,
    pub receiver: Option<Receiver>,
    process: Process,
}

/// Kills the process when dropped. Once the process has exited, so has every other process of its sandbox.
struct Process {
    pidfd: AsyncFd<OwnedFd>,
    backend: Backend,
}

impl Process {
    /// A keeper must stay alive to end the other processes, which it does when its socket closes. So a keeper
    /// gets only SIGCONT.
    fn kill(&self) {
        let signal = if self.backend == Backend::Namespaces { Signal::KILL } else { Signal::CONT };
        if let Err(error) = airlock_sandbox::platform::this_process::signal(self.pidfd.get_ref(), signal) {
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
    /// Asks the helper to fork a first process, which then waits for the description of its sandbox.
    pub async fn fork(spawner: &Service<spawner::Request>, backend: Backend) -> Result<Self, SetupError> {
        let operation = "get a sandbox from the helper";
        let (Channel { sender, mut receiver }, helper_ended) =
            spawner::request(spawner, ToHelper::Sandbox(backend), &[]).await.context(operation)?;
        // If the helper ends between the fork and its response, the forked process keeps the channel open.
        let (forked, mut fds) = tokio::select! {
            biased;
            response = receiver.receive::<Result<(), SetupError>>() => response.context(operation)?,
            () = helper_ended.cancelled() => {
                return Err(SetupError::new(operation, "the helper has ended; try again"));
            }
        };
        forked?;
        let pidfd = fds.pop().ok_or_else(|| SetupError::new(operation, "the helper sent no pidfd"))?;
        let process = Process { pidfd: channel::readable(pidfd).context(operation)?, backend };
        Ok(Self { sender, receiver: Some(receiver), process })
    }

    /// Sends the message that contains the command, and completes once the command runs.
    pub async fn start(
        &mut self,
        message: &impl Serialize,
        stdio: &[OwnedFd],
    ) -> Result<Received<LaunchResponse>, SetupError> {
        let operation = "set up the sandbox";
        let receiver =
            self.receiver.as_mut().ok_or_else(|| SetupError::new(operation, "it is already running"))?;
        let outdated =
            |error| SetupError { kind: SetupErrorKind::Outdated, ..SetupError::new(operation, error) };
        match self.sender.send(message, &stdio.iter().map(AsFd::as_fd).collect::<Vec<_>>()).await {
            // The process never received the command, so a retry is safe.
            Err(error) if framing::is_closed(&error) => return Err(outdated(error)),
            sent => sent.context(operation)?,
        }
        match receiver.receive::<Result<LaunchResponse, SetupError>>().await {
            // The process died with the command unread. A plain end of file, in contrast, means that the command may
            // have run.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => Err(outdated(error)),
            received => {
                let (response, fds) = received.context(operation)?;
                Ok((response?, fds))
            }
        }
    }

    pub async fn exited(&self) -> io::Result<()> {
        self.process.pidfd.readable().await.map(drop)
    }

    /// Kills the sandbox, and completes when none of its processes is left.
    pub async fn kill_and_wait(self) {
        drop((self.sender, self.receiver));
        self.process.kill();
        if let Err(error) = self.process.pidfd.readable().await {
            tracing::error!("cannot wait for a sandbox to end: {error}");
        }
    }
}
