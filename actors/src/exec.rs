//! The actor for one `airlock exec`: it owns the client, and supervises the tool's sandbox.
//!
//! The tool and the client share no descriptor. The daemon makes every pipe, so all that the tool
//! writes passes a redactor.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use airlock_base::{AbsPath, Context, Secret};
use airlock_proxy::LiveRules;
use airlock_sandbox::Needs;
use airlock_sandbox::launch::Inherited;
use tokio::sync::OwnedSemaphorePermit;

use crate::audit::{Ending, Event, ROOM_IF_REFUSED, ROOM_IF_RUN};
use crate::boundary::Boundary;
use crate::child::ChildMessage;
use crate::network_log::NetworkLog;
use crate::outcome::Notes;
use crate::refusals::Refusals;
use crate::root::Services;
use crate::sandbox::{self, Contents};
use crate::secrets::{Lease, SecretMessage};
use crate::session::Workspace;
use crate::supervision::{Address, Fault, Node, Reason, Role, Worker};
use crate::tool::Tool;
use crate::tool_protocol::{Call, ForwardSignal, ToolReply};
use crate::{Channel, Outcome, Receiver, Sender, redactor, status, unblock};

/// What all execs of one session share.
pub struct ExecContext {
    pub session: Arc<Node>,
    pub services: Services,
    pub secrets: Address<SecretMessage>,
    pub boundary: Arc<Boundary>,
    pub workspace: Arc<Workspace>,
    pub inherited: Inherited,
    pub notes: Notes,
    pub refusals: Refusals,
}

pub struct Exec {
    number: u64,
    call: Call,
    tool: Arc<Tool>,
    context: Arc<ExecContext>,
    slot: Arc<OwnedSemaphorePermit>,
    sender: Sender,
    receiver: Option<Receiver>,
    /// Set once the start is in the log. While it is held, these values stay among those that are redacted.
    lease: Option<Lease>,
}

impl Exec {
    pub fn new(
        number: u64,
        call: Call,
        tool: Arc<Tool>,
        context: Arc<ExecContext>,
        client: Channel,
        slot: OwnedSemaphorePermit,
    ) -> Self {
        let Channel { sender, receiver } = client;
        Self {
            number,
            call,
            tool,
            context,
            slot: Arc::new(slot),
            sender,
            receiver: Some(receiver),
            lease: None,
        }
    }

    async fn launch(&mut self, me: &Arc<Node>) -> Result<(), Reason> {
        let ExecContext { services, secrets, boundary, workspace, inherited, notes, refusals, .. } =
            &*self.context;
        let (name, wanted) = (&self.call.tool, &self.tool.spec.secret_env);
        let (tool, args) = (name.clone(), |room| services.audit.arguments(&self.call.args, room));
        let mut lease = Ok(Lease::new());
        if !wanted.is_empty() {
            lease = secrets
                .ask(|reply| SecretMessage::Lend(wanted.clone(), reply))
                .await
                .map_err(Reason::refused)?;
        }
        let lease = match lease {
            Ok(lease) => lease,
            Err(stale) => {
                services
                    .audit
                    .note(Event::ExecDeny { tool, args: args(ROOM_IF_REFUSED), reason: "stale-secret" })
                    .await;
                return Err(Reason::refused(format_args!("{name}: {stale}")));
            }
        };
        let secret_env =
            lease.iter().map(|(variable, value)| (variable.clone(), Secret::clone(value))).collect();
        let start = Event::ExecStart {
            exec: self.number,
            tool,
            args: args(ROOM_IF_RUN),
            secrets: wanted.values().cloned().collect(),
        };
        // A stop that cuts the wait short does not cut the record short.
        self.lease = Some(lease);
        services.audit.record(start).await.inspect_err(|_| self.lease = None).map_err(Reason::refused)?;
        if !self.tool.installed {
            let message = format!(
                "the program of the tool {name} was not on PATH when the session started; install it and start again"
            );
            return Err(Reason::NotStarted { status: status::NOT_FOUND, message });
        }

        // The tool's rules name the old path, where there may be another folder by now.
        if let Some(path) = workspace.moved_to().await {
            return Err(Reason::refused(format_args!(
                "{name}: the workspace was moved to {path}; move it back, or start a new session there"
            )));
        }
        let workspace = &workspace.launch_path;
        let (state, cwd) = (self.tool.state.clone(), self.call.cwd.clone());
        let cwd = unblock(move || {
            let made = state.iter().try_for_each(|state| airlock_base::folder::create_private(state));
            made.map(|()| cwd.and_then(|cwd| AbsPath::new(cwd.canonicalize().ok()?)))
        });
        let cwd = cwd.await.context("make the tool's state folder")?;
        let mut spec = self.tool.spec.sandbox.clone();
        spec.env.retain(|_, value| !services.audit.patterns.finds(value));
        spec.argv.extend(self.call.args.iter().cloned());
        let planned = sandbox::plan(services, boundary, &mut spec, workspace, |_| Vec::new()).await?;
        boundary.admit(&boundary.ability.gaps(&planned.plan, Needs::default()))?;
        let is_usable = |cwd: &AbsPath| cwd.starts_with(workspace) && planned.plan.view.at(cwd).shows_host();
        let cwd = cwd.filter(is_usable).unwrap_or_else(|| workspace.clone());
        spec.env.insert("PWD".into(), cwd.as_os_str().into());

        let (stdio, for_client) = self.pipes(me).await.map_err(Reason::refused)?;
        let log = NetworkLog {
            audit: services.audit.clone(),
            tool: Some(name.clone()),
            refusals: refusals.clone(),
        };
        let network = LiveRules::new(std::mem::take(&mut spec.network), None);
        let (inherited, secrets, notes) = (inherited.clone(), secrets.clone(), notes.clone());
        let contents = Contents {
            spec,
            cwd,
            inherited,
            secret_env,
            stdio,
            tools: None,
            locks: Vec::new(),
            network,
            log,
            secrets,
            notes,
        };
        let child = planned.launch(me, services, contents).await?.child;

        let for_client: Vec<_> = for_client.iter().map(AsFd::as_fd).collect();
        self.sender.send(&ToolReply::Started, &for_client).await.map_err(|_| Reason::Disconnected)?;
        if let Some(receiver) = self.receiver.take() {
            me.spawn(forward_signals(me.clone(), receiver, child.clone()));
        }
        child.tell(ChildMessage::Watch(None)).map_err(Reason::refused)
    }

    /// The tool's standard streams, and the client's ends of them.
    async fn pipes(&self, me: &Arc<Node>) -> Result<(Vec<OwnedFd>, Vec<OwnedFd>), Fault> {
        let patterns = &self.context.services.audit.patterns;
        let (input, feed) = std::io::pipe()?;
        let output = redactor::start(me, "stdout", patterns.clone(), self.slot.clone()).await?;
        if self.call.merge_output {
            let error = output.for_tool.try_clone()?;
            return Ok((vec![input.into(), output.for_tool, error], vec![feed.into(), output.for_client]));
        }
        let error = redactor::start(me, "stderr", patterns.clone(), self.slot.clone()).await?;
        Ok((
            vec![input.into(), output.for_tool, error.for_tool],
            vec![feed.into(), output.for_client, error.for_client],
        ))
    }
}

/// Anything but a signal from the client means that it has gone, or is no client.
async fn forward_signals(
    exec: Arc<Node>,
    mut client: Receiver,
    child: Address<ChildMessage>,
) -> Result<(), Fault> {
    while let Ok((ForwardSignal(number), _)) = client.receive().await
        && child.ask(|sent| ChildMessage::Signal(number, sent)).await.is_ok()
    {}
    // If the session is ending, it stops this exec in its turn.
    if exec.reason().is_none() {
        exec.stop(Reason::Disconnected);
    }
    Ok(())
}

impl Worker for Exec {
    /// The session's authority has been cut.
    type Message = ();
    const ROLE: Role = Role::Exec;

    async fn begin(&mut self, me: &Address<()>) -> Result<(), Fault> {
        let (session, exec) = (self.context.session.clone(), me.clone());
        me.node().spawn(async move {
            session.authority().cancelled().await;
            // An exec that has stopped has told its client already.
            exec.tell(()).ok();
            Ok(())
        });
        sandbox::attempt(me.node(), self.launch(me.node())).await;
        Ok(())
    }

    async fn handle(&mut self, me: &Address<()>, (): ()) -> Result<(), Fault> {
        if self.sender.send(&ToolReply::SessionEnding, &[]).await.is_err() && me.node().reason().is_none() {
            me.node().stop(Reason::Disconnected);
        }
        Ok(())
    }

    async fn finish(mut self, me: &Node, reason: &Reason) {
        let by_session = self.context.session.reason() == Some(reason);
        let mut outcome = Outcome::of_tool(reason, by_session, &format!("the tool {}", self.call.tool));
        outcome.notes.iter_mut().for_each(|note| *note = self.context.services.audit.patterns.scrub(&*note));
        if self.lease.is_some() {
            let ending = Ending::new(me, reason, &outcome);
            self.context
                .services
                .audit
                .note(Event::ExecEnd { exec: self.number, tool: self.call.tool, ending })
                .await;
        }
        // The client may be gone, which is one of the ways an exec ends.
        self.sender.send(&ToolReply::Ended(outcome), &[]).await.ok();
    }
}
