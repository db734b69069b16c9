//! The actor that owns one sandbox's process tree, through its first process.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use airlock_base::framing::Received;
use airlock_base::{Context, framing};
use airlock_sandbox::Backend;
use airlock_sandbox::launch::{Command, FromInit, Launch, Ready, SetupError, SetupErrorKind, ToInit};
use rustix::process::Signal;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::Receiver;
use crate::first_process::FirstProcess;
use crate::root::Services;
use crate::spares::{Design, Spare, SparesMessage};
use crate::supervision::spec::GRACE;
use crate::supervision::{Address, Fault, Node, Reason, Role, Worker};

/// How long the making of the next spare waits for this sandbox's owner to end, so as not to slow a short command.
const RIGHT_OF_WAY: Duration = Duration::from_millis(10);

/// And then for the launcher to exit.
const LAUNCHERS_EXIT: Duration = Duration::from_micros(500);

pub enum ChildMessage {
    /// Build the sandbox and start the command, with these standard streams.
    Launch(Arc<Launch>, Box<Command>, Vec<OwnedFd>, oneshot::Sender<Result<Received<Ready>, SetupError>>),
    /// From now on the command's exit ends the supervisor. Until then the supervisor is still taking
    /// over the sandbox's descriptors, and a quick exit must not cut that short. The channel hears of each stop.
    Watch(Option<mpsc::Sender<()>>),
    /// Send a signal to the command.
    Signal(i32, oneshot::Sender<()>),
}

pub struct Child {
    owner: Arc<Node>,
    services: Services,
    first: Option<FirstProcess>,
    is_running: bool,
    /// Set once the PID 1 has said that no other process is left.
    is_empty: Arc<AtomicBool>,
}

impl Child {
    pub fn new(owner: &Arc<Node>, services: &Services) -> Self {
        Self {
            owner: owner.clone(),
            services: services.clone(),
            first: None,
            is_running: false,
            is_empty: Arc::default(),
        }
    }

    async fn launch(
        &mut self,
        launch: Arc<Launch>,
        command: &Command,
        stdio: &[OwnedFd],
    ) -> Result<Received<Ready>, SetupError> {
        if launch.ability.backend != Backend::Namespaces {
            return self.launch_afresh(&launch, command, stdio).await;
        }
        let (design, spares) =
            (Design::of(&launch).context("describe the sandbox")?, self.services.spares.clone());
        let wanted = Some(design);
        #[cfg(target_os = "linux")]
        let wanted = wanted.filter(|_| !airlock_sandbox::linux::has_input_file(stdio));
        let mut launched =
            match spares.ask(|reply| SparesMessage::Take(wanted, reply)).await.context("get a sandbox")? {
                Some(Spare::Built(first)) => Some(self.first.insert(first).start(command, stdio).await),
                Some(Spare::Bare(first)) => {
                    Some(self.first.insert(first).start(&(&*launch, Some(command)), stdio).await)
                }
                None => None,
            };
        launched
            .take_if(|launched| launched.as_ref().is_err_and(|error| error.kind == SetupErrorKind::Outdated));
        let launched = match launched {
            Some(launched) => launched,
            None => self.launch_afresh(&launch, command, stdio).await,
        };
        let owner = self.owner.clone();
        tokio::spawn(async move {
            timeout(RIGHT_OF_WAY, owner.done()).await.ok();
            tokio::time::sleep(LAUNCHERS_EXIT).await;
            // Without it the next launch is only slower.
            spares.current().tell(SparesMessage::Restock(design, launch)).ok();
        });
        launched
    }

    async fn launch_afresh(
        &mut self,
        launch: &Launch,
        command: &Command,
        stdio: &[OwnedFd],
    ) -> Result<Received<Ready>, SetupError> {
        let first = FirstProcess::fork(&self.services.spawner, launch.ability.backend).await?;
        self.first.insert(first).start(&(launch, Some(command)), stdio).await
    }
}

/// An order to a PID 1 that has just exited is not a failure.
async fn order(first: &mut FirstProcess, order: ToInit) -> io::Result<()> {
    first
        .sender
        .send(&order, &[])
        .await
        .or_else(|error| if framing::is_closed(&error) { Ok(()) } else { Err(error) })
}

async fn watch(
    node: Arc<Node>,
    mut receiver: Receiver,
    stops: Option<mpsc::Sender<()>>,
    is_empty: Arc<AtomicBool>,
) -> Result<(), Fault> {
    loop {
        match receiver.receive().await.map_err(|error| format!("the sandbox's PID 1 was killed: {error}"))?.0
        {
            // A session that has not yet heard of the last stop need not hear of another.
            FromInit::Stopped => drop(stops.as_ref().map(|stops| stops.try_send(()))),
            FromInit::Exited { status, is_last } => {
                // Once something above is ending, that keeps the order.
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

    async fn handle(&mut self, me: &Address<ChildMessage>, message: ChildMessage) -> Result<(), Fault> {
        // An asker that no longer waits is being stopped, and this actor with it.
        match message {
            ChildMessage::Launch(launch, command, stdio, reply) => {
                let launched = self.launch(launch, &command, &stdio).await;
                self.is_running = launched.is_ok();
                drop(reply.send(launched));
            }
            ChildMessage::Watch(stops) => {
                let receiver = self.first.as_mut().and_then(|first| first.receiver.take());
                let receiver = receiver.ok_or("there is no command to watch")?;
                me.node().spawn(watch(me.node().clone(), receiver, stops, self.is_empty.clone()));
            }
            ChildMessage::Signal(number, sent) => {
                if let (Some(first), Some(_)) = (&mut self.first, Signal::from_named_raw(number)) {
                    order(first, ToInit::Signal(number)).await?;
                }
                sent.send(()).ok();
            }
        }
        Ok(())
    }

    async fn finish(self, _: &Node, _: &Reason) {
        let Some(mut first) = self.first else { return };
        if self.is_empty.load(Ordering::Acquire) {
            // Whoever lets go of the namespaces last waits while the kernel takes them apart, and that is to be the PID 1.
            tokio::spawn(async move {
                self.owner.done().await;
                drop(first);
            });
            return;
        }
        if self.is_running {
            let politely = async { order(&mut first, ToInit::Terminate).await.and(first.exited().await) };
            if matches!(timeout(GRACE, politely).await, Ok(Ok(()))) {
                return;
            }
        }
        first.end().await;
    }
}
