//! The actor for one session: it launches the agent's sandbox, and starts an exec for each call of a tool.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use airlock_sandbox::launch::{BIN_FOLDER, TOOL_SOCKET, ToolAccess};
use tokio::sync::{Semaphore, mpsc, oneshot};

use crate::audit::{Ending, Event};
use crate::child::ChildMessage;
use crate::exec::{Exec, ExecContext};
use crate::outcome::Notes;
use crate::proxy::NetworkLog;
use crate::redact::Patterns;
use crate::root::Services;
use crate::sandbox::{self, Contents};
use crate::secret_store::SecretStore;
use crate::supervision::{self, Address, Fault, Node, Reason, Role, Worker};
use crate::tool_program::{self, Tool};
use crate::tool_protocol::{Call, ToolInfo, ToolReply};
use crate::tool_socket::ToolSocket;
use crate::{Channel, Outcome, SessionInfo, SessionSpec, status};

/// The most tools that run at once in a session.
const MAX_EXECS: usize = 64;

pub enum SessionMessage {
    Exec(Call, Channel, oneshot::Sender<()>),
    Signal(i32, oneshot::Sender<()>),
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

struct Live {
    child: Address<ChildMessage>,
    tools: BTreeMap<String, Arc<Tool>>,
    context: Arc<ExecContext>,
    slots: Arc<Semaphore>,
    execs: u64,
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

        let store = SecretStore { values: secrets, patterns };
        let secrets = supervision::start(node, "", |_| Ok(store)).await.map_err(Reason::refused)?;
        let planned = sandbox::plan(node, services, &agent.fs, &cwd).await?;
        let settle = |(name, spec): (String, _)| {
            tool_program::settle(&name, spec, &planned.plan.view, &workspace)
                .map(|tool| (name, Arc::new(tool)))
        };
        let tools: BTreeMap<_, _> =
            tools.into_iter().map(settle).collect::<Result<_, _>>().map_err(Reason::refused)?;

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
            log: NetworkLog { audit: services.audit.clone(), tool: None },
            notes: self.notes.clone(),
        };
        let running = planned.launch(node, services, contents).await?;
        let socket =
            running.tool_socket.ok_or_else(|| Reason::refused("the sandbox came without its tool socket"))?;
        let describe = |(name, tool): (&String, &Arc<Tool>)| ToolInfo {
            name: name.clone(),
            description: tool.spec.description.clone(),
        };
        let listed = tools.iter().map(describe).collect();
        supervision::start(node, "", |node| ToolSocket::new(node, socket, me.clone(), listed))
            .await
            .map_err(Reason::refused)?;

        events
            .try_send(SessionEvent::Started { terminal: running.terminal })
            .map_err(|_| Reason::Disconnected)?;
        running.child.tell(ChildMessage::Watch(Some(events))).map_err(Reason::refused)?;
        let (session, services, notes) = (node.clone(), services.clone(), self.notes.clone());
        let context = Arc::new(ExecContext { session, services, secrets, workspace, inherited, notes });
        self.live = Some(Live {
            child: running.child,
            tools,
            context,
            slots: Arc::new(Semaphore::new(MAX_EXECS)),
            execs: 0,
        });
        Ok(())
    }

    fn mark_as_session(&self, env: &mut BTreeMap<OsString, OsString>) {
        let search_path = env.remove(OsStr::new("PATH")).filter(|path| !path.is_empty());
        let search_path = search_path.unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        env.insert("PATH".into(), [BIN_FOLDER.into(), search_path].join(OsStr::new(":")));
        env.insert("AIRLOCK_SESSION".into(), self.info.id.as_str().into());
        env.insert("AIRLOCK_SOCKET".into(), TOOL_SOCKET.into());
    }
}

impl Live {
    async fn exec(&mut self, session: &Arc<Node>, call: Call, mut client: Channel) -> Result<(), Fault> {
        let (status, reason, note) =
            match (self.tools.get(&call.tool), self.slots.clone().try_acquire_owned()) {
                (Some(tool), Ok(slot)) => {
                    self.execs += 1;
                    let label = call.tool.clone();
                    let exec = Exec::new(self.execs, call, tool.clone(), self.context.clone(), client, slot);
                    return supervision::start(session, label, |_| Ok(exec)).await.map(drop);
                }
                (None, _) => (
                    status::NOT_FOUND,
                    "unknown-tool",
                    "this session has no such tool; `airlock tools list` shows those it has".to_owned(),
                ),
                (_, Err(_)) => (
                    status::REFUSED,
                    "too-many",
                    format!("{MAX_EXECS} tools are running already; wait for one to end"),
                ),
            };
        let tool: String = call.tool.chars().take(64).collect();
        let outcome = Outcome::saying(status, format!("{tool}: {note}"));
        self.context.services.audit.note(Event::ExecDeny { tool, reason }).await;
        // The client need not have waited for its refusal.
        client.sender.send(&ToolReply::Ended(outcome), &[]).await.ok();
        Ok(())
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
        outcome.notes.extend(self.notes.take());
        // The launcher may be gone, which is one of the ways a session ends.
        self.outcome.send(outcome).ok();
    }
}
