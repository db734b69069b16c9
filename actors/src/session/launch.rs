//! A session's launch, from the choice of its backend until its command runs.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::sync::Arc;
use std::time::Duration;

use airlock_base::Context;
use airlock_policy::spec::{SessionSpec, StateSpec};
use airlock_sandbox::launch::{BIN_FOLDER, TOOL_SOCKET, ToolAccess};
use airlock_sandbox::{Backend, FsPolicy};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::broker::Broker;
use super::live::{Live, MAX_EXECS};
use super::{Pending, Session, SessionEvent, SessionMessage};
use crate::agent_state::{AgentState, LockLine};
use crate::audit::Event;
use crate::cgroup::Cgroup;
use crate::child::ChildMessage;
use crate::exec::ExecContext;
use crate::network_log::NetworkLog;
use crate::refusals::Refusals;
use crate::sandbox::{self, Contents};
use crate::secrets::{SecretStore, fetch_all};
use crate::session_folder::TOOL_STATES;
use crate::supervision::{self, Address, Node, Reason};
use crate::tool_socket::ToolSocket;

impl Session {
    pub(super) async fn launch(&mut self, me: &Address<SessionMessage>) -> Result<(), Reason> {
        let Some(Pending { spec, network, stdio, first_look, events }) = self.pending.take() else {
            return Ok(());
        };
        let needs = spec.needs();
        let SessionSpec { sandbox: mut agent, workspace, cwd, inherited, program, tools, secrets, .. } = spec;
        let (node, services) = (me.node(), &self.services.clone());
        let store = supervision::start(node, "", |_| Ok(SecretStore::new(services.audit.clone())))
            .await
            .map_err(Reason::refused)?;
        let mut boundary = services.backends.choose(spec.boundary, services.newest_landlock).await?;
        let (backend, resources) = (boundary.ability.backend, boundary.spec.resources);
        self.info.backend = backend.label().to_owned();
        self.passed_over.clone_from(&boundary.failures);
        let warning = Cgroup::start(node, &mut boundary, &services.audit, &self.notes).await?;
        let (has_group, folder) = (!boundary.groups.is_empty(), self.shared.workspace.clone());
        let (opened, inherited) =
            crate::unblock(move || (folder.open(), inherited.within(&resources, backend, has_group))).await;
        opened.context(format_args!("open the workspace {workspace}"))?;
        let inherited = inherited.context("count your processes")?;
        let boundary = Arc::new(boundary);
        services.left_notes.take().into_iter().for_each(|note| self.notes.add(note));
        let (mut agent_state, mut locks) = (None, Vec::new());
        if backend != Backend::None && !spec.agent_state.is_empty() {
            locks.extend(spec.agent_state.iter().flat_map(|folder| folder.locks.0.clone()));
            agent_state = Some(self.stand_in_for(node, spec.agent_state, &mut agent.fs).await?);
        }
        let mut planned = sandbox::plan(services, &boundary, &mut agent, &cwd, first_look).await?;
        let tool_files = tools
            .values()
            .filter(|_| boundary.ability.has_gaps_by_path())
            .map(|tool| tool.sandbox.fs.clone());
        let gaps = boundary.gaps(&planned.plan, needs, tool_files.collect(), &workspace).await?;
        self.info.gaps = gaps.iter().map(ToString::to_string).collect();
        boundary.admit(&gaps)?;
        let context = Arc::new(ExecContext {
            session: node.clone(),
            services: services.clone(),
            secrets: store,
            boundary,
            workspace: self.shared.workspace.clone(),
            inherited: inherited.clone().without_core_dumps(),
            notes: self.notes.clone(),
            refusals: Refusals::new(spec.quiet_hosts),
        });
        let (view, states) =
            (Arc::new(std::mem::take(&mut planned.plan.view)), services.state_dir.join(TOOL_STATES));
        let mut broker =
            Broker { context, view, states: states.join(self.info.id.as_str()), has_states: false };
        let secrets = secrets.into_iter().map(|(name, spec)| (name, Some(spec))).collect();
        let (tools, sources) = broker.prepare(tools, secrets).await.map_err(Reason::refused)?;
        let fetched =
            timeout(agent.timeout.unwrap_or(Duration::MAX), fetch_all(sources, &services.audit.patterns))
                .await;
        broker
            .store(fetched.map_err(|_| Reason::TimedOut)?.map_err(Reason::refused)?)
            .await
            .map_err(Reason::refused)?;
        // The launcher could not know what a file or a command would give.
        agent.env.retain(|_, value| !services.audit.patterns.finds(value));

        self.info.command = agent.argv.iter().map(|word| services.audit.patterns.scrub(word)).collect();
        self.shared.settled.get_or_init(|| self.info.clone());
        let unlogged = |error| Reason::refused(crate::audit::with_advice(&error));
        self.record_start().await.map_err(unlogged)?;
        if spec.trace {
            for step in planned.plan.steps(backend) {
                services.audit.record(Event::SetupStep { step }).await.map_err(unlogged)?;
            }
        }

        let variables = agent.env.keys().map(|name| name.to_string_lossy().into_owned()).collect();
        self.mark_as_session(&mut agent.env);
        agent.env.insert("PWD".into(), cwd.as_os_str().into());
        let contents = Contents {
            spec: agent,
            cwd,
            inherited,
            secret_env: Vec::new(),
            stdio,
            tools: Some(ToolAccess {
                program,
                names: tools.keys().cloned().chain(["wt".to_owned()]).collect(),
            }),
            locks,
            network: network.clone(),
            log: NetworkLog {
                audit: services.audit.clone(),
                tool: None,
                refusals: broker.context.refusals.clone(),
            },
            secrets: broker.context.secrets.clone(),
            notes: self.notes.clone(),
        };
        let running = planned.launch(node, services, contents).await?;
        if let Some((agent_state, line)) = agent_state.zip(running.lock_line) {
            agent_state.tell(LockLine(line)).map_err(Reason::refused)?;
        }
        let socket =
            running.tool_socket.ok_or_else(|| Reason::refused("the sandbox came without its tool socket"))?;
        supervision::start(node, "", |node| ToolSocket::new(node, socket, me.clone()))
            .await
            .map_err(Reason::refused)?;

        let terminal = match running.terminal {
            Some(master) => self.start_terminal(node, master, spec.tie, spec.is_recorded).await?,
            None => None,
        };
        events.try_send(SessionEvent::Started { terminal, warning }).map_err(|_| Reason::Disconnected)?;
        let stops = self.attend_to_stops(me, events);
        running.child.tell(ChildMessage::Watch(Some(stops))).map_err(Reason::refused)?;
        self.live = Some(Live {
            child: running.child,
            tools,
            broker,
            slots: Arc::new(Semaphore::new(MAX_EXECS)),
            execs: 0,
            network,
            variables,
            origin: spec.origin,
        });
        Ok(())
    }

    async fn stand_in_for(
        &self,
        node: &Arc<Node>,
        folders: Vec<StateSpec>,
        fs: &mut FsPolicy,
    ) -> Result<Address<LockLine>, Reason> {
        let seeded = AgentState::seed(folders, &self.services, self.info.id.as_str(), self.notes.clone());
        let (state, mounts) = seeded.await.map_err(Reason::refused)?;
        fs.stand_ins.extend(mounts);
        supervision::start(node, "", |_| Ok(state)).await.map_err(Reason::refused)
    }

    fn mark_as_session(&self, env: &mut BTreeMap<OsString, OsString>) {
        let search_path = env.remove(OsStr::new("PATH")).filter(|path| !path.is_empty());
        let search_path = search_path.unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        env.insert("PATH".into(), [BIN_FOLDER.into(), search_path].join(OsStr::new(":")));
        env.insert("AIRLOCK_SESSION".into(), self.info.id.as_str().into());
        env.insert("AIRLOCK_SOCKET".into(), TOOL_SOCKET.into());
    }
}
