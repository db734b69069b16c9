//! The actor that owns a session's container engine. It starts the engine when a client connects to the session's
//! socket for Docker's API, and again for the next client if the engine has ended.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::{Context, escape_unprintable};
use airlock_sandbox::containers::{ENGINE_ARGUMENT, EngineEnd, EngineLaunch, EngineReport, FromEngine};
use airlock_sandbox::launch::SetupError;
use airlock_sandbox::platform::this_process;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::async_io::{Channel, Receiver, Sender, channel};
use crate::audit::{Audit, Event};
use crate::host_process::{self, ProcessGroup};
use crate::outcome::{Note, Notes};
use crate::sandbox::isolation::Isolation;
use crate::sandbox::proxy::ProxyMessage;
use crate::sandbox::workspace::Workspace;
use crate::supervision::{ActorError, Address, Node, Reason, Role, Worker};

/// How much of the end of the engine's output is kept, to explain a failure.
const KEPT_OUTPUT: usize = 600;
/// How long a client whose engine has failed gets to send its request, and to read the error.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
const OPERATION: &str = "start the container engine";

pub struct Containers {
    /// The listener for Docker's API. A running engine accepts the clients itself.
    pub listener: OwnedFd,
    /// The session's user and mount namespaces.
    pub namespaces: Vec<Arc<OwnedFd>>,
    pub launch: EngineLaunch,
    pub workspace: Arc<Workspace>,
    pub isolation: Arc<Isolation>,
    pub proxy: Address<ProxyMessage>,
    pub audit: Audit,
    pub notes: Notes,
    pub engine: Option<Engine>,
}

pub enum ContainersMessage {
    /// A client has connected, and no engine runs.
    ClientWaiting,
    /// The engine's processes have exited.
    EngineEnded,
}

/// A running engine. Dropping it kills every container.
pub struct Engine {
    process: ProcessGroup,
    sender: Sender,
    /// Completes with the engine's report and the end of its output.
    ended: JoinHandle<(EngineReport, String)>,
}

impl Worker for Containers {
    type Message = ContainersMessage;
    const ROLE: Role = Role::Containers;

    async fn begin(&mut self, this: &Address<ContainersMessage>) -> Result<(), ActorError> {
        Ok(self.await_client(this, None)?)
    }

    async fn handle(
        &mut self,
        this: &Address<ContainersMessage>,
        message: ContainersMessage,
    ) -> Result<(), ActorError> {
        let cause = match message {
            ContainersMessage::ClientWaiting => match self.start(this).await {
                Ok(()) => return Ok(()),
                Err(error) => self.record_end(Some(error.to_string())).await,
            },
            ContainersMessage::EngineEnded => self.wait_for_end().await,
        };
        Ok(self.await_client(this, cause)?)
    }

    async fn finish(mut self, _: &Node, _: &Reason) {
        if let Some(engine) = &mut self.engine {
            // If this fails, the engine has ended by itself, and its report says why.
            engine.sender.send(&(), &[]).await.ok();
            self.wait_for_end().await;
        }
    }
}

impl Containers {
    /// Tells the clients that are waiting why the last engine has `failed`, and then waits for the next client.
    fn await_client(&self, this: &Address<ContainersMessage>, failed: Option<String>) -> io::Result<()> {
        let (listener, actor) = (UnixListener::from(self.listener.try_clone()?), this.clone());
        this.node().spawn(async move {
            if let Some(cause) = failed {
                refuse_waiting_clients(&listener, &cause).await?;
            }
            channel::readable(listener.into())?.readable().await.map(drop)?;
            // This fails only if the actor is stopping.
            actor.tell(ContainersMessage::ClientWaiting).ok();
            Ok(())
        });
        Ok(())
    }

    async fn start(&mut self, this: &Address<ContainersMessage>) -> Result<(), SetupError> {
        self.audit.record(Event::ContainersStart {}).await.context("record the container engine's start")?;
        let launch = EngineLaunch { workspace: self.workspace.locate().await, ..self.launch.clone() };
        let (Channel { mut sender, receiver }, remote) = Channel::pair().context(OPERATION)?;
        let mut command = host_process::command(this_process::program().context(OPERATION)?, &[]);
        command
            .arg0("airlock")
            .arg(ENGINE_ARGUMENT)
            .stdin(remote)
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let mut process = ProcessGroup::spawn(command).await.context(OPERATION)?;
        let stderr = process.0.stderr.take().ok_or_else(|| SetupError::new(OPERATION, "it has no pipe"))?;
        let namespaces = self.namespaces.iter().map(AsFd::as_fd);
        let cgroups = self.isolation.cgroup_fds.iter().map(AsFd::as_fd);
        let fds: Vec<BorrowedFd<'_>> = namespaces.chain([self.listener.as_fd()]).chain(cgroups).collect();
        sender.send(&launch, &fds).await.context(OPERATION)?;
        let (proxy, actor) = (self.proxy.clone(), this.clone());
        // This task outlives the actor's own tasks, because `finish` waits for it.
        let ended = tokio::spawn(async move {
            let ended = tokio::join!(receive_report(receiver, proxy), read_end(stderr));
            actor.tell(ContainersMessage::EngineEnded).ok();
            ended
        });
        self.engine = Some(Engine { process, sender, ended });
        Ok(())
    }

    /// Completes when none of the engine's processes is left. Returns the cause, unless the end was requested.
    async fn wait_for_end(&mut self) -> Option<String> {
        let engine = self.engine.as_mut()?;
        if let Err(error) = engine.process.0.wait().await {
            tracing::error!("cannot wait for a container engine: {error}");
        }
        let ended = (&mut engine.ended).await;
        self.engine = None;
        let (report, output) = match ended {
            Ok(ended) => ended,
            Err(error) => {
                return self.record_end(Some(format!("cannot follow the container engine: {error}"))).await;
            }
        };
        if !report.discarded.is_empty() {
            self.notes.add(Note::ContainerChangesDiscarded(report.discarded));
        }
        self.record_end(match report.end {
            EngineEnd::Requested => None,
            end @ EngineEnd::Exited if !output.is_empty() => Some(format!("{end}: {output}")),
            end => Some(end.to_string()),
        })
        .await
    }

    /// Returns `cause` without secrets. It can contain Podman's output, which the session controls.
    async fn record_end(&self, cause: Option<String>) -> Option<String> {
        let cause = cause.map(|cause| self.audit.patterns.redact(&cause));
        self.notes.extend(cause.clone().map(Note::ContainerEngineEnded));
        self.audit.record_or_log(Event::ContainersEnd { cause: cause.clone() }).await;
        cause
    }
}

/// Passes the engine's network to `proxy`, and returns the engine's last message.
async fn receive_report(mut receiver: Receiver, proxy: Address<ProxyMessage>) -> EngineReport {
    loop {
        match receiver.receive().await {
            // If the session has lost its network, the engine has none either.
            Ok((FromEngine::Network, fds)) => _ = proxy.tell(ProxyMessage::ServeContainers(fds)),
            Ok((FromEngine::Ended(report), _)) => return report,
            Err(_) => {
                return SetupError::new("run the container engine", "its first process was killed").into();
            }
        }
    }
}

/// Answers with an error of Docker's API, which clients show to their user. With the status 500, Docker's client would
/// not repeat its first `HEAD` request as a `GET`, and so would never see the message.
async fn refuse_waiting_clients(listener: &UnixListener, cause: &str) -> io::Result<()> {
    let body = serde_json::json!({"message": format!("airlock: {}", escape_unprintable(cause))}).to_string();
    let response = format!(
        "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nConnection: close\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    listener.set_nonblocking(true)?;
    while let Ok((client, _)) = listener.accept() {
        client.set_nonblocking(true)?;
        let mut client = tokio::net::UnixStream::from_std(client)?;
        let respond = async {
            // Go's client discards a response that arrives before it has sent its request.
            client.read_u8().await?;
            client.write_all(response.as_bytes()).await?;
            tokio::io::copy(&mut client, &mut tokio::io::sink()).await
        };
        // A failure concerns only this client.
        timeout(REFUSAL_TIMEOUT, respond).await.ok();
    }
    Ok(())
}

/// Reads `output` to its end, and returns its last bytes as one line.
async fn read_end(mut output: impl AsyncRead + Unpin) -> String {
    let (mut kept, mut buffer) = (Vec::new(), [0; 4096]);
    while let Ok(size @ 1..) = output.read(&mut buffer).await {
        kept.extend_from_slice(&buffer[..size]);
        kept.drain(..kept.len().saturating_sub(KEPT_OUTPUT));
    }
    host_process::one_line(&kept)
}
