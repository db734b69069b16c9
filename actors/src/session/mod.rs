//! The actor for one session: it launches the agent's sandbox, and starts an exec for each call of a tool.

mod live;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use airlock_proxy::{HostPattern, LiveRules};
use airlock_sandbox::FsPolicy;
use airlock_sandbox::launch::{BIN_FOLDER, During, TOOL_SOCKET, ToolAccess};
use tokio::sync::{Semaphore, mpsc, oneshot};

use self::live::{Live, MAX_EXECS, settle_tools};
use crate::agent_state::{self, AgentState, StateSpec};
use crate::audit::{Ending, Event};
use crate::child::ChildMessage;
use crate::exec::ExecContext;
use crate::outcome::Notes;
use crate::proxy::NetworkLog;
use crate::redact::Patterns;
use crate::refusals::Refusals;
use crate::root::Services;
use crate::sandbox::{self, Contents};
use crate::secret_store::SecretStore;
use crate::supervision::{self, Address, Fault, Node, Reason, Role, Worker};
use crate::tool_protocol::{Call, ToolInfo};
use crate::tool_socket::ToolSocket;
use crate::{Channel, Outcome, Reload, SessionInfo, SessionSpec};

pub enum SessionMessage {
    Exec(Call, Channel, oneshot::Sender<()>),
    ListTools(oneshot::Sender<Vec<ToolInfo>>),
    Signal(i32, oneshot::Sender<()>),
    Allow(HostPattern, oneshot::Sender<Result<(), String>>),
    Origin(oneshot::Sender<Vec<u8>>),
    Reload(Box<Reload>, oneshot::Sender<Result<(), String>>),
}

/// What a session tells its launcher while it runs.
#[derive(Debug)]
pub enum SessionEvent {
    /// The command runs.
    Started {
        /// The master of its pty, if it has one.
        terminal: Option<OwnedFd>,
    },
    /// The command was stopped, by Ctrl+Z for example.
    Stopped,
}

/// What the launch consumes. The secrets move on to their store.
pub struct Pending {
    pub spec: SessionSpec,
    pub patterns: Arc<Patterns>,
    pub stdio: Vec<OwnedFd>,
    pub events: mpsc::Sender<SessionEvent>,
}

pub struct Session {
    info: SessionInfo,
    services: Services,
    pending: Option<Pending>,
    live: Option<Live>,
    notes: Notes,
    outcome: oneshot::Sender<Outcome>,
}

impl Session {
    pub fn new(
        info: SessionInfo,
        services: Services,
        pending: Pending,
        outcome: oneshot::Sender<Outcome>,
    ) -> Self {
        Self { info, services, pending: Some(pending), live: None, notes: Notes::default(), outcome }
    }

    async fn launch(&mut self, me: &Address<SessionMessage>) -> Result<(), Reason> {
        let Some(Pending { spec, patterns, stdio, events }) = self.pending.take() else { return Ok(()) };
        let SessionSpec { sandbox: mut agent, workspace, cwd, inherited, program, tools, secrets, .. } = spec;
        let (node, services) = (me.node(), &self.services);
        let SessionInfo { name, command, workspace: shown, backend, .. } = self.info.clone();
        let start = Event::SessionStart { name, command, workspace: shown, backend };
        let unlogged = |error| Reason::refused(format_args!("{error}; make room in the state directory"));
        services.audit.record(start).await.map_err(unlogged)?;

        let store = SecretStore::new(secrets, patterns);
        let secrets = supervision::start(node, "", |_| Ok(store)).await.map_err(Reason::refused)?;
        if let Some(state) = spec.agent_state {
            self.stand_in_for(node, state, &mut agent.fs).await?;
        }
        let mut planned = sandbox::plan(node, services, &agent.fs, &cwd).await?;
        let view = std::mem::take(&mut planned.plan.view);
        let tools = settle_tools(tools, &view, &workspace).map_err(Reason::refused)?;
        if spec.trace {
            for step in planned.plan.steps() {
                services.audit.record(Event::SetupStep { step }).await.map_err(unlogged)?;
            }
        }
        let allow_command = format!("airlock session allow {}", self.info.id);
        let network = LiveRules::new(std::mem::take(&mut agent.network), Some(allow_command));
        let refusals = Refusals::new(spec.quiet_hosts);

        self.mark_as_session(&mut agent.env);
        agent.env.insert("PWD".into(), cwd.as_os_str().into());
        let contents = Contents {
            spec: agent,
            cwd,
            inherited: inherited.clone(),
            secret_env: Vec::new(),
            stdio,
            tools: Some(ToolAccess {
                program,
                names: tools.keys().cloned().chain(["wt".to_owned()]).collect(),
            }),
            network: network.clone(),
            log: NetworkLog { audit: services.audit.clone(), tool: None, refusals: refusals.clone() },
            notes: self.notes.clone(),
        };
        let running = planned.launch(node, services, contents).await?;
        let socket =
            running.tool_socket.ok_or_else(|| Reason::refused("the sandbox came without its tool socket"))?;
        supervision::start(node, "", |node| ToolSocket::new(node, socket, me.clone()))
            .await
            .map_err(Reason::refused)?;

        events
            .try_send(SessionEvent::Started { terminal: running.terminal })
            .map_err(|_| Reason::Disconnected)?;
        running.child.tell(ChildMessage::Watch(Some(events))).map_err(Reason::refused)?;
        let (session, services, notes) = (node.clone(), services.clone(), self.notes.clone());
        let context =
            Arc::new(ExecContext { session, services, secrets, workspace, inherited, notes, refusals });
        self.live = Some(Live {
            child: running.child,
            tools,
            context,
            slots: Arc::new(Semaphore::new(MAX_EXECS)),
            execs: 0,
            view,
            network,
            opened: Vec::new(),
            origin: spec.origin,
        });
        Ok(())
    }

    async fn stand_in_for(
        &self,
        node: &Arc<Node>,
        state: StateSpec,
        fs: &mut FsPolicy,
    ) -> Result<(), Reason> {
        let place = self.services.state_dir.join(agent_state::FOLDER).join(self.info.id.as_str());
        fs.stand_ins.push((state.folder.clone(), place.clone()));
        let state = AgentState::seed(state, place, self.notes.clone()).await.during("copy the agent's state");
        let state = state.map_err(|error| Reason::refused(error.advise("repair or remove that file")))?;
        supervision::start(node, "", |_| Ok(state)).await.map(drop).map_err(Reason::refused)
    }

    fn mark_as_session(&self, env: &mut BTreeMap<OsString, OsString>) {
        let search_path = env.remove(OsStr::new("PATH")).filter(|path| !path.is_empty());
        let search_path = search_path.unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        env.insert("PATH".into(), [BIN_FOLDER.into(), search_path].join(OsStr::new(":")));
        env.insert("AIRLOCK_SESSION".into(), self.info.id.as_str().into());
        env.insert("AIRLOCK_SOCKET".into(), TOOL_SOCKET.into());
    }
}

impl Worker for Session {
    type Message = SessionMessage;
    const ROLE: Role = Role::Session;

    async fn begin(&mut self, me: &Address<SessionMessage>) -> Result<(), Fault> {
        sandbox::attempt(me.node(), self.launch(me)).await;
        Ok(())
    }

    async fn handle(&mut self, me: &Address<SessionMessage>, message: SessionMessage) -> Result<(), Fault> {
        let Some(live) = &mut self.live else { return Ok(()) };
        match message {
            SessionMessage::Exec(call, client, taken) => {
                if !me.node().authority().is_cancelled() {
                    live.exec(me.node(), call, client).await?;
                }
                taken.send(()).ok();
            }
            // An asker that has gone needs no answer.
            SessionMessage::ListTools(reply) => drop(reply.send(live.list_tools())),
            SessionMessage::Allow(host, reply) => drop(reply.send(live.allow(host).await)),
            SessionMessage::Origin(reply) => drop(reply.send(live.origin.clone())),
            SessionMessage::Reload(reload, reply) => drop(reply.send(live.reload(*reload).await)),
            // A child that has stopped takes no signal, and the asker sees that.
            SessionMessage::Signal(number, sent) => drop(live.child.tell(ChildMessage::Signal(number, sent))),
        }
        Ok(())
    }

    async fn finish(self, me: &Node, reason: &Reason) {
        let mut outcome = Outcome::of(reason, "the session");
        if self.pending.is_none()
            && let Err(error) =
                self.services.audit.record(Event::SessionEnd(Ending::new(me, reason, &outcome))).await
            && self.live.is_some()
        {
            outcome.notes.push(format!("the end of the session is not recorded: {error}"));
        }
        outcome
            .notes
            .extend(self.live.iter().flat_map(|live| live.context.refusals.report(&live.network.current())));
        outcome.notes.extend(self.notes.take());
        // The launcher may be gone, which is one of the ways a session ends.
        self.outcome.send(outcome).ok();
    }
}
