//! The actor that owns one sandbox's process tree, through its first process.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use airlock_base::framing::Received;
use airlock_base::{Context, framing};
use airlock_sandbox::launch::{
    Command, FromInit, Launch, LaunchResponse, SetupError, SetupErrorKind, ToInit,
};
use airlock_sandbox::{Backend, WriteGrant};
use rustix::process::Signal;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::async_io::Receiver;
use crate::services::Services;
use crate::services::first_process::FirstProcess;
use crate::services::spares::{LaunchDigest, Spare, SparesMessage};
use crate::supervision::spec::TERMINATION_GRACE;
use crate::supervision::{ActorError, Address, Node, Reason, Role, Worker};

#[derive(Debug, thiserror::Error)]
enum ChildError {
    #[error("the sandbox's PID 1 was killed: {0}")]
    Killed(io::Error),
    #[error("there is no command to watch")]
    NotLaunched,
}

pub enum ChildMessage {
    /// Build the sandbox and start the command, with these standard streams.
    Launch(
        Arc<Launch>,
        Box<Command>,
        Vec<OwnedFd>,
        oneshot::Sender<Result<Received<LaunchResponse>, SetupError>>,
    ),
    /// From now on, the command's exit stops the supervisor. Until this message the supervisor is still taking over the
    /// sandbox's descriptors, and a quick exit must not interrupt that. The channel is notified each time the command
    /// is suspended.
    Watch(Option<mpsc::Sender<()>>),
    /// Tell the write broker about a granted folder, and pass it the workspace's lock.
    GrantWrites(Box<WriteGrant>, OwnedFd),
    /// Send a signal to the command.
    Signal(i32, oneshot::Sender<()>),
}

pub struct Child {
    owner: Arc<Node>,
    services: Services,
    process: Option<FirstProcess>,
    is_running: bool,
    /// Set once PID 1 has reported that no other process is left.
    is_empty: Arc<AtomicBool>,
}

impl Child {
    pub fn new(owner: &Arc<Node>, services: &Services) -> Self {
        Self {
            owner: owner.clone(),
            services: services.clone(),
            process: None,
            is_running: false,
            is_empty: Arc::default(),
        }
    }

    async fn launch(
        &mut self,
        launch: Arc<Launch>,
        command: &Command,
        stdio: &[OwnedFd],
    ) -> Result<Received<LaunchResponse>, SetupError> {
        if launch.support.backend != Backend::Namespaces {
            return self.launch_without_spare(&launch, command, stdio).await;
        }
        let digest = LaunchDigest::of(&launch).context("describe the sandbox")?;
        let take = |reply| SparesMessage::Take(can_use_built_spare(stdio).then_some(digest), reply);
        let result = match self.services.spares.ask(take).await.context("get a sandbox")? {
            Some(Spare::Built(process)) => Some(self.process.insert(process).start(command, stdio).await),
            Some(Spare::Bare(process)) => {
                Some(self.process.insert(process).start(&(&*launch, Some(command)), stdio).await)
            }
            None => None,
        };
        let result = match result {
            None | Some(Err(SetupError { kind: SetupErrorKind::Outdated, .. })) => {
                self.launch_without_spare(&launch, command, stdio).await
            }
            Some(result) => result,
        };
        // If the `Spares` actor is being restarted, the next launch is only slower.
        self.services.spares.current().tell(SparesMessage::Restock(digest, launch)).ok();
        result
    }

    async fn launch_without_spare(
        &mut self,
        launch: &Launch,
        command: &Command,
        stdio: &[OwnedFd],
    ) -> Result<Received<LaunchResponse>, SetupError> {
        let process = FirstProcess::fork(&self.services.spawner, launch.support.backend).await?;
        self.process.insert(process).start(&(launch, Some(command)), stdio).await
    }
}

/// A built spare no longer sees the host's files, so it cannot reopen a standard stream that is an input file.
#[cfg(target_os = "linux")]
fn can_use_built_spare(stdio: &[OwnedFd]) -> bool {
    !airlock_sandbox::process::has_input_file(stdio)
}

#[cfg(not(target_os = "linux"))]
fn can_use_built_spare(_: &[OwnedFd]) -> bool {
    true
}

/// Sends a message to the first process. It is not an error if that process has just exited.
async fn send(process: &mut FirstProcess, message: ToInit, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    match process.sender.send(&message, fds).await {
        Err(error) if framing::is_closed(&error) => Ok(()),
        result => result,
    }
}

/// Handles the first process's notifications until the command exits.
async fn watch(
    node: Arc<Node>,
    mut receiver: Receiver,
    on_suspend: Option<mpsc::Sender<()>>,
    is_empty: Arc<AtomicBool>,
) -> Result<(), ActorError> {
    loop {
        match receiver.receive().await.map_err(ChildError::Killed)?.0 {
            // If the session has not yet handled the previous notification, it needs no second one.
            FromInit::Stopped => {
                if let Some(on_suspend) = &on_suspend {
                    on_suspend.try_send(()).ok();
                }
            }
            FromInit::Exited { status, is_last } => {
                // If a supervisor is already ending, it stops the actors in the proper order.
                if node.reason().is_none() {
                    is_empty.store(is_last, Ordering::Release);
                    node.stop_parent(Reason::Exited(status));
                }
                return Ok(());
            }
        }
    }
}

impl Worker for Child {
    type Message = ChildMessage;
    const ROLE: Role = Role::Child;

    async fn handle(
        &mut self,
        this: &Address<ChildMessage>,
        message: ChildMessage,
    ) -> Result<(), ActorError> {
        // A reply fails only if the supervisor is stopping, and this actor then stops too.
        match message {
            ChildMessage::Launch(launch, command, stdio, reply) => {
                let launched = self.launch(launch, &command, &stdio).await;
                self.is_running = launched.is_ok();
                drop(reply.send(launched));
            }
            ChildMessage::Watch(on_suspend) => {
                let receiver = self.process.as_mut().and_then(|process| process.receiver.take());
                let receiver = receiver.ok_or(ChildError::NotLaunched)?;
                this.node().spawn(watch(this.node().clone(), receiver, on_suspend, self.is_empty.clone()));
            }
            ChildMessage::GrantWrites(grant, lock) => {
                let process = self.process.as_mut().ok_or(ChildError::NotLaunched)?;
                send(process, ToInit::GrantWrites(grant), &[lock.as_fd()]).await?;
            }
            ChildMessage::Signal(number, reply) => {
                if let (Some(process), Some(_)) = (&mut self.process, Signal::from_named_raw(number)) {
                    send(process, ToInit::Signal(number), &[]).await?;
                }
                reply.send(()).ok();
            }
        }
        Ok(())
    }

    async fn finish(self, _: &Node, _: &Reason) {
        let Some(mut process) = self.process else { return };
        if self.is_empty.load(Ordering::Acquire) {
            // The last holder of a namespace waits while the kernel destroys it. PID 1 stays alive until the other
            // actors have closed their descriptors, so that PID 1 does the waiting instead of the daemon.
            self.owner.hold_until_done(process);
            return;
        }
        if self.is_running {
            let terminate =
                async { send(&mut process, ToInit::Terminate, &[]).await.and(process.exited().await) };
            if matches!(timeout(TERMINATION_GRACE, terminate).await, Ok(Ok(()))) {
                return;
            }
        }
        process.kill_and_wait().await;
    }
}
