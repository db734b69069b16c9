//! The actors that run the uplink, which is the process that connects the wing to its roost.
//!
//! Because the uplink is a separate process, the daemon parses nothing from the network except the frames of encrypted
//! channels, and loses no session if the uplink crashes.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use airlock_actors::supervision::{ActorError, ActorStopped, Address, Node, Reason, Role, Service, Worker};
use airlock_actors::{Channel, Daemon, supervision, unblock};
use airlock_control::uplink::{UPLINK_ARGUMENT, UplinkConfig, UplinkStatus};
use tokio::process::Command;
use tokio::sync::{oneshot, watch};

/// How long after the process has exited it is started again.
const RESTART_DELAY: Duration = Duration::from_secs(5);

/// The roost to connect to, and how to start the process.
pub struct UplinkTarget {
    /// The label of the `Uplink` actor in `daemon status`.
    pub roost_url: String,
    pub config: UplinkConfig,
}

#[derive(Debug, thiserror::Error)]
pub enum UplinkError {
    #[error("cannot start the uplink: {0}")]
    Start(ActorError),
    #[error(transparent)]
    Unavailable(#[from] ActorStopped),
}

#[derive(Default)]
struct UplinkState {
    /// `None` while the wing is not meant to connect.
    target: Option<Arc<UplinkTarget>>,
    /// The `Uplink` actor. It outlives a supervisor that fails, so the next supervisor needs this field to stop it.
    node: Option<Arc<Node>>,
    /// The state of the connection, for `wing status`.
    status: Option<UplinkStatus>,
}

enum SupervisorMessage {
    /// Stop the running uplink, and start a new one if there is a target.
    SetTarget(Option<Arc<UplinkTarget>>, oneshot::Sender<Result<(), UplinkError>>),
    /// The process has reported the state of its connection.
    SetStatus(UplinkStatus, oneshot::Sender<()>),
    /// The process of this `Uplink` actor has exited, or could not be started.
    ProcessEnded(Address<SpawnProcess>, io::Result<ExitStatus>),
}

/// The interface to the `UplinkSupervisor` actor. It stays valid across restarts.
pub struct UplinkHandle {
    supervisor: Service<SupervisorMessage>,
    state: watch::Receiver<UplinkState>,
}

impl UplinkHandle {
    pub(super) async fn start(daemon: &Daemon) -> Result<Self, ActorError> {
        let (sender, state) = watch::channel(UplinkState::default());
        let supervisor =
            daemon.start_service(move |_| Ok(UplinkSupervisor { state: sender.clone() })).await?;
        Ok(Self { supervisor, state })
    }

    /// Stops the running uplink, and then starts a new one if there is a `target`.
    pub async fn set_target(&self, target: Option<UplinkTarget>) -> Result<(), UplinkError> {
        let target = target.map(Arc::new);
        self.supervisor.ask(|reply| SupervisorMessage::SetTarget(target.clone(), reply)).await?
    }

    pub async fn set_status(&self, status: UplinkStatus) -> Result<(), ActorStopped> {
        self.supervisor.ask(|reply| SupervisorMessage::SetStatus(status.clone(), reply)).await
    }

    /// The state of the connection, or `None` if there is no uplink.
    pub fn status(&self) -> Option<UplinkStatus> {
        self.state.borrow().status.clone()
    }
}

struct UplinkSupervisor {
    state: watch::Sender<UplinkState>,
}

impl Worker for UplinkSupervisor {
    type Message = SupervisorMessage;
    const ROLE: Role = Role::UplinkSupervisor;

    /// After a restart, replaces the uplink that the failed supervisor left running.
    async fn begin(&mut self, me: &Address<SupervisorMessage>) -> Result<(), ActorError> {
        self.replace_uplink(me).await
    }

    async fn handle(
        &mut self,
        me: &Address<SupervisorMessage>,
        message: SupervisorMessage,
    ) -> Result<(), ActorError> {
        match message {
            SupervisorMessage::SetTarget(target, reply) => {
                self.state.send_modify(|state| state.target = target);
                reply.send(self.replace_uplink(me).await.map_err(UplinkError::Start)).ok();
            }
            SupervisorMessage::SetStatus(status, reply) => {
                self.state.send_modify(|state| state.status = Some(status));
                reply.send(()).ok();
            }
            SupervisorMessage::ProcessEnded(uplink, exit) => self.schedule_restart(me.node(), uplink, exit),
        }
        Ok(())
    }

    /// Only the process is restarted. If the `Uplink` actor itself fails, the wing stays disconnected.
    fn child_ended(&mut self) {
        self.state.send_modify(|state| {
            let reason = state.node.as_ref().and_then(|node| node.reason());
            if matches!(reason, Some(Reason::Failed { role: Role::Uplink, .. })) {
                let error = "the uplink has failed; see daemon.log, and run `airlock wing start`".to_owned();
                state.target = None;
                state.status = Some(disconnected(Some(error)));
            }
        });
    }
}

impl UplinkSupervisor {
    /// Stops the `Uplink` actor, and starts one for the current target. The two never run at the same time.
    async fn replace_uplink(&self, me: &Address<SupervisorMessage>) -> Result<(), ActorError> {
        let old_node = self.state.borrow().node.clone();
        if let Some(old_node) = old_node {
            old_node.stop(Reason::DaemonStopped);
            old_node.done().await;
            self.state.send_modify(|state| {
                state.node = None;
                state.status = None;
            });
        }
        let Some(target) = self.state.borrow().target.clone() else { return Ok(()) };
        let label = target.roost_url.clone();
        let build = |node: &Arc<Node>| {
            self.state.send_modify(|state| {
                state.node = Some(node.clone());
                state.status = Some(disconnected(None));
            });
            Ok(Uplink { target, supervisor: me.clone() })
        };
        Ok(supervision::start(me.node(), label, build).await?.tell(SpawnProcess)?)
    }

    fn schedule_restart(&self, me: &Arc<Node>, uplink: Address<SpawnProcess>, exit: io::Result<ExitStatus>) {
        let is_replaced = uplink.node().reason().is_some();
        let Some(target) = self.state.borrow().target.clone().filter(|_| !is_replaced) else { return };
        let cause = exit.map_or_else(|error| error.to_string(), |status| status.to_string());
        let error = format!("{} has ended ({cause}); see daemon.log", target.config.program);
        self.state.send_modify(|state| state.status = Some(disconnected(Some(error))));
        me.spawn(async move {
            tokio::time::sleep(RESTART_DELAY).await;
            // Sending fails if the uplink was replaced in the meantime, and it then needs no restart.
            uplink.tell(SpawnProcess).ok();
            Ok(())
        });
    }
}

fn disconnected(error: Option<String>) -> UplinkStatus {
    UplinkStatus { connected: false, error, hosted_relay: None }
}

/// Makes an `Uplink` actor start its process. The supervisor sends this only while no process is running.
struct SpawnProcess;

/// The actor that owns the process. It lives for as long as the wing is meant to connect to one roost.
struct Uplink {
    target: Arc<UplinkTarget>,
    supervisor: Address<SupervisorMessage>,
}

impl Worker for Uplink {
    type Message = SpawnProcess;
    const ROLE: Role = Role::Uplink;

    async fn handle(&mut self, me: &Address<SpawnProcess>, _: SpawnProcess) -> Result<(), ActorError> {
        let target = self.target.clone();
        let supervisor = self.supervisor.clone();
        let uplink = me.clone();
        me.node().spawn(async move {
            let exit = run_process(&target.config, uplink.node()).await;
            // If the supervisor has failed, its successor replaces this actor.
            supervisor.tell(SupervisorMessage::ProcessEnded(uplink, exit)).ok();
            Ok(())
        });
        Ok(())
    }
}

/// Runs the process until it exits. When `owner` stops, the process is killed and reaped.
async fn run_process(config: &UplinkConfig, owner: &Node) -> io::Result<ExitStatus> {
    // The process reads its config from this socket, and exits when the socket closes.
    let (mut socket, child_socket) = Channel::pair()?;
    let mut command = Command::new(&*config.program);
    command.arg(UPLINK_ARGUMENT).env_clear().stdin(child_socket).stdout(Stdio::null()).kill_on_drop(true);
    // Spawning blocks until the program's file has been read.
    let mut child = unblock(move || command.spawn()).await?;
    socket.sender.send(config, &[]).await?;
    tokio::select! {
        exit = child.wait() => return exit,
        () = owner.stop_requested() => {}
    }
    child.start_kill()?;
    child.wait().await
}
