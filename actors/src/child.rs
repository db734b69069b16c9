//! The actor that owns one sandbox's process tree, through the pidfd and the socket of its PID 1.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use airlock_sandbox::Backend;
use airlock_sandbox::launch::{During, FromInit, Launch, Ready, SetupError, ToHelper, ToInit};
use airlock_sandbox::platform::this_process;
use airlock_sandbox::wire::{self, Received};
use rustix::process::Signal;
use tokio::io::unix::AsyncFd;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::supervision::spec::GRACE;
use crate::supervision::{Address, Fault, Node, Reason, Role, Service, Worker};
use crate::{Channel, Receiver, Sender, channel, spawner};

pub enum ChildMessage {
    /// Build the sandbox and start the command, with these standard streams.
    Launch(Box<Launch>, Vec<OwnedFd>, oneshot::Sender<Result<Received<Ready>, SetupError>>),
    /// From now on the command's exit ends the supervisor. Until then the supervisor is still taking
    /// over the sandbox's descriptors, and a quick exit must not cut that short. The channel hears of each stop.
    Watch(Option<mpsc::Sender<()>>),
    /// Send a signal to the command.
    Signal(i32, oneshot::Sender<()>),
}

/// A PID 1 or a keeper. When it has exited, so has every process of its sandbox.
struct Init(AsyncFd<OwnedFd>, Backend);

impl Init {
    /// A keeper must live to end the rest, which it does once its socket has closed.
    fn kill(&self) {
        let signal = if self.1 == Backend::Namespaces { Signal::KILL } else { Signal::CONT };
        if let Err(error) = this_process::signal(self.0.get_ref(), signal) {
            eprintln!("airlock: cannot kill a sandbox: {error}");
        }
    }

    async fn exited(&self) -> io::Result<()> {
        self.0.readable().await.map(drop)
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        self.kill();
    }
}

pub struct Child {
    init: Init,
    sender: Sender,
    receiver: Option<Receiver>,
    running: bool,
}

impl Child {
    /// Has the helper fork a PID 1, which waits for its [`Launch`].
    pub async fn fork(spawner: &Service<spawner::Request>, backend: Backend) -> Result<Self, SetupError> {
        let operation = "get a sandbox from the helper";
        let Channel { sender, mut receiver } =
            spawner::request(spawner, ToHelper::Sandbox(backend), &[]).await.during(operation)?;
        let (born, mut fds) = receiver.receive::<Result<(), SetupError>>().await.during(operation)?;
        born?;
        let pidfd = fds.pop().ok_or_else(|| SetupError::new(operation, "no pidfd came"))?;
        let init = Init(channel::readable(pidfd).during(operation)?, backend);
        Ok(Self { init, sender, receiver: Some(receiver), running: false })
    }

    async fn launch(&mut self, launch: &Launch, stdio: Vec<OwnedFd>) -> Result<Received<Ready>, SetupError> {
        let operation = "set up the sandbox";
        let receiver = self.receiver.as_mut().ok_or_else(|| SetupError::new(operation, "it runs already"))?;
        self.sender
            .send(launch, &stdio.iter().map(AsFd::as_fd).collect::<Vec<_>>())
            .await
            .during(operation)?;
        drop(stdio);
        let (ready, fds) = receiver.receive::<Result<Ready, SetupError>>().await.during(operation)?;
        self.running = ready.is_ok();
        Ok((ready?, fds))
    }

    /// An order to a PID 1 that has just exited is not a failure.
    async fn order(&mut self, order: ToInit) -> io::Result<()> {
        self.sender
            .send(&order, &[])
            .await
            .or_else(|error| if wire::is_closed(&error) { Ok(()) } else { Err(error) })
    }
}

async fn watch(
    node: Arc<Node>,
    mut receiver: Receiver,
    stops: Option<mpsc::Sender<()>>,
) -> Result<(), Fault> {
    loop {
        match receiver.receive().await.map_err(|error| format!("the sandbox's PID 1 was killed: {error}"))?.0
        {
            // A session that has not yet heard of the last stop need not hear of another.
            FromInit::Stopped => drop(stops.as_ref().map(|stops| stops.try_send(()))),
            FromInit::Exited(status) => {
                // Once something above is ending, that keeps the order.
                if node.reason().is_none() {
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

    async fn handle(&mut self, me: &Address<ChildMessage>, message: ChildMessage) -> Result<(), Fault> {
        // An asker that no longer waits is being stopped, and this actor with it.
        match message {
            ChildMessage::Launch(launch, stdio, reply) => drop(reply.send(self.launch(&launch, stdio).await)),
            ChildMessage::Watch(stops) => {
                let receiver = self.receiver.take().ok_or("the command is watched already")?;
                me.node().spawn(watch(me.node().clone(), receiver, stops));
            }
            ChildMessage::Signal(number, sent) => {
                if Signal::from_named_raw(number).is_some() {
                    self.order(ToInit::Signal(number)).await?;
                }
                sent.send(()).ok();
            }
        }
        Ok(())
    }

    async fn finish(mut self, _: &Node, _: &Reason) {
        if self.running {
            let politely = async { self.order(ToInit::Terminate).await.and(self.init.exited().await) };
            if matches!(timeout(GRACE, politely).await, Ok(Ok(()))) {
                return;
            }
        }
        drop((self.sender, self.receiver));
        self.init.kill();
        if let Err(error) = self.init.exited().await {
            eprintln!("airlock: cannot wait for a sandbox to end: {error}");
        }
    }
}
