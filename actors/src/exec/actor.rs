//! The actor for one `airlock exec`: it owns the client, and supervises the tool's sandbox.
//!
//! The tool and the client share no descriptor. The daemon makes every pipe, so all of the tool's output passes
//! through a redactor.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use airlock_base::{AbsPath, Context, Secret};
use airlock_proxy::LiveRules;
use airlock_sandbox::Requirements;
use airlock_sandbox::launch::Inherited;
use tokio::sync::OwnedSemaphorePermit;

use crate::async_io::{Channel, Receiver, Sender, unblock};
use crate::audit::{
    EndDetails, Event, ExecDenyReason, MAX_LOGGED_ARGUMENTS, MAX_LOGGED_DENIED_ARGUMENTS, SessionId,
};
use crate::exec::redactor;
use crate::exec::tool::RunnableTool;
use crate::exec::tool_protocol::{Call, ForwardSignal, ToolReply};
use crate::outcome::{Notes, Outcome};
use crate::redact::LivePatterns;
use crate::sandbox;
use crate::sandbox::LaunchParams;
use crate::sandbox::child::ChildMessage;
use crate::sandbox::isolation::Isolation;
use crate::sandbox::journal::SessionJournal;
use crate::sandbox::network_log::NetworkLog;
use crate::sandbox::refusals::Refusals;
use crate::sandbox::workspace::Workspace;
use crate::secrets::{Lease, SecretMessage};
use crate::services::Services;
use crate::supervision::{ActorError, Address, Node, Reason, Role, Worker, status};

/// The handles that all execs of one session share.
pub struct ExecContext {
    pub session: Arc<Node>,
    pub session_id: SessionId,
    pub services: Services,
    pub secrets: Address<SecretMessage>,
    pub isolation: Arc<Isolation>,
    pub workspace: Arc<Workspace>,
    pub inherited: Inherited,
    pub notes: Notes,
    pub refusals: Refusals,
    pub journal: Arc<SessionJournal>,
}

/// The exec's only message: the session was revoked or has begun to end.
pub struct SessionEnding;

/// The two ends of a tool's standard streams: input, output and error, in that order.
struct Streams {
    for_tool: Vec<OwnedFd>,
    /// Has no error stream if the call merges that stream with the output.
    for_client: Vec<OwnedFd>,
}

pub struct Exec {
    number: u64,
    call: Call,
    tool: Arc<RunnableTool>,
    context: Arc<ExecContext>,
    /// Counts this call against the session's limit on running tools.
    slot: Arc<OwnedSemaphorePermit>,
    sender: Sender,
    receiver: Option<Receiver>,
    /// Set once the start is recorded. The leased values keep being redacted for as long as the lease is held.
    lease: Option<Lease>,
}

impl Exec {
    pub fn new(
        number: u64,
        call: Call,
        tool: Arc<RunnableTool>,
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

    /// Gets the tool's secrets, and records the start of the call. Returns the variables that hold the secrets.
    async fn lease_secrets_and_record(&mut self) -> Result<Vec<(String, Secret)>, Reason> {
        let (audit, tool) = (&self.context.services.audit, self.call.tool.clone());
        let variables = &self.tool.spec.secret_env;
        let result = if variables.is_empty() {
            Ok(Lease::new())
        } else {
            let request = |reply| SecretMessage::Lease(variables.clone(), reply);
            self.context.secrets.ask(request).await.map_err(Reason::refused)?
        };
        let lease = match result {
            Ok(lease) => lease,
            Err(error) => {
                let refusal = Reason::refused(format_args!("{tool}: {error}"));
                let args = audit.arguments(&self.call.args, MAX_LOGGED_DENIED_ARGUMENTS);
                audit
                    .record_or_log(Event::ExecDeny { tool, args, reason: ExecDenyReason::StaleSecret })
                    .await;
                return Err(refusal);
            }
        };
        let secret_env =
            lease.iter().map(|(variable, value)| (variable.clone(), Secret::clone(value))).collect();
        let args = audit.arguments(&self.call.args, MAX_LOGGED_ARGUMENTS);
        let event = Event::ExecStart {
            exec: self.number,
            tool,
            args,
            secrets: variables.values().cloned().collect(),
        };
        // The record is written even if a stop cancels the wait for it, so the lease is stored first.
        self.lease = Some(lease);
        audit.record(event).await.inspect_err(|_| self.lease = None).map_err(Reason::refused)?;
        Ok(secret_env)
    }

    async fn launch(&mut self, this: &Arc<Node>) -> Result<(), Reason> {
        let secret_env = self.lease_secrets_and_record().await?;
        let ExecContext { services, secrets, isolation, workspace, inherited, notes, refusals, .. } =
            &*self.context;
        let name = &self.call.tool;
        if !self.tool.is_installed {
            let message = format!(
                "the program of the tool {name} was not on PATH when the session started; install \
                 it and start again"
            );
            return Err(Reason::NotStarted { status: status::NOT_FOUND, message });
        }

        // The tool's rules name the old path, which may be a different folder by now.
        if let Some(path) = workspace.moved_to().await {
            return Err(Reason::refused(format_args!(
                "{name}: the workspace was moved to {path}; move it back, or start a new session there"
            )));
        }
        let workspace = &workspace.launch_path;
        let (state, cwd) = (self.tool.state.clone(), self.call.cwd.clone());
        if let Some(state) = state {
            let create = move || airlock_base::folder::create_private(&state);
            unblock(create).await.context("make the tool's state folder")?;
        }
        // The tool starts in the caller's directory if that is a visible folder of the workspace.
        let cwd = unblock(move || AbsPath::new(cwd?.canonicalize().ok()?)).await;
        let mut spec = self.tool.spec.sandbox.clone();
        spec.env.retain(|_, value| !services.audit.patterns.contains_secret(value));
        spec.argv.extend(self.call.args.iter().cloned());
        let owner = sandbox::BrokerOwner {
            session: self.context.session_id.clone(),
            workspace: workspace.clone(),
            tool: Some(name.clone()),
        };
        let planned = sandbox::plan(services, isolation, &mut spec, workspace, owner).await?;
        isolation.check_gaps_accepted(&isolation.support.gaps(&planned.plan, Requirements::default()))?;
        let is_usable = |cwd: &AbsPath| cwd.starts_with(workspace) && planned.plan.view.at(cwd).shows_host();
        let cwd = cwd.filter(is_usable).unwrap_or_else(|| workspace.clone());
        spec.env.insert("PWD".into(), cwd.as_os_str().into());

        let Streams { for_tool: stdio, for_client } =
            self.create_streams(this).await.map_err(Reason::refused)?;
        let log = NetworkLog {
            audit: services.audit.clone(),
            tool: Some(name.clone()),
            refusals: refusals.clone(),
            session: None,
        };
        let network = LiveRules::new(std::mem::take(&mut spec.network), None);
        let (inherited, secrets, notes) = (inherited.clone(), secrets.clone(), notes.clone());
        let params = LaunchParams {
            spec,
            cwd,
            inherited,
            secret_env,
            stdio,
            tools: None,
            lock_patterns: Vec::new(),
            login: None,
            network,
            log,
            secrets,
            notes,
            journal: self.context.journal.clone(),
        };
        let child = planned.launch(this, services, params).await?.child;

        let for_client: Vec<_> = for_client.iter().map(AsFd::as_fd).collect();
        self.sender.send(&ToolReply::Started, &for_client).await.map_err(|_| Reason::Disconnected)?;
        if let Some(receiver) = self.receiver.take() {
            this.spawn(forward_signals(this.clone(), receiver, child.clone()));
        }
        child.tell(ChildMessage::Watch(None)).map_err(Reason::refused)
    }

    /// Creates the pipes for the tool's standard streams, and starts the redactors of its output.
    async fn create_streams(&self, this: &Arc<Node>) -> Result<Streams, ActorError> {
        let ExecContext { session, services, .. } = &*self.context;
        let patterns = &services.audit.patterns;
        let start_redactor =
            |label, patterns| redactor::start(this, session.clone(), label, patterns, self.slot.clone());
        let output_patterns =
            if self.tool.spec.has_raw_output { LivePatterns::default() } else { patterns.clone() };
        let (input, input_writer) = std::io::pipe()?;
        let output = start_redactor("stdout", output_patterns).await?;
        if self.call.merge_output {
            let error = output.for_tool.try_clone()?;
            return Ok(Streams {
                for_tool: vec![input.into(), output.for_tool, error],
                for_client: vec![input_writer.into(), output.for_client],
            });
        }
        let error = start_redactor("stderr", patterns.clone()).await?;
        Ok(Streams {
            for_tool: vec![input.into(), output.for_tool, error.for_tool],
            for_client: vec![input_writer.into(), output.for_client, error.for_client],
        })
    }
}

/// Forwards the client's signals to the tool. Any other message, or an error, counts as a disconnect.
async fn forward_signals(
    exec: Arc<Node>,
    mut client: Receiver,
    child: Address<ChildMessage>,
) -> Result<(), ActorError> {
    while let Ok((ForwardSignal(number), _)) = client.receive().await
        && child.ask(|reply| ChildMessage::Signal(number, reply)).await.is_ok()
    {}
    // If the session is ending, the session stops this exec when its turn in `STOP_ORDER` comes.
    if exec.reason().is_none() {
        exec.stop(Reason::Disconnected);
    }
    Ok(())
}

impl Worker for Exec {
    type Message = SessionEnding;
    const ROLE: Role = Role::Exec;

    async fn begin(&mut self, this: &Address<SessionEnding>) -> Result<(), ActorError> {
        let (session, exec) = (self.context.session.clone(), this.clone());
        this.node().spawn(async move {
            session.authority().cancelled().await;
            // An exec that has stopped has already notified its client.
            exec.tell(SessionEnding).ok();
            Ok(())
        });
        sandbox::launch_or_stop(this.node(), self.launch(this.node())).await;
        Ok(())
    }

    async fn handle(&mut self, this: &Address<SessionEnding>, _: SessionEnding) -> Result<(), ActorError> {
        if self.sender.send(&ToolReply::SessionEnding, &[]).await.is_err() && this.node().reason().is_none() {
            this.node().stop(Reason::Disconnected);
        }
        Ok(())
    }

    async fn finish(mut self, this: &Node, reason: &Reason) {
        let is_ended_by_session = self.context.session.reason() == Some(reason);
        let mut outcome =
            Outcome::of_tool(reason, is_ended_by_session, &format!("the tool {}", self.call.tool));
        let audit = &self.context.services.audit;
        for note in &mut outcome.notes {
            *note = audit.patterns.redact(&*note);
        }
        if self.lease.is_some() {
            let ending = EndDetails::new(this, reason, &outcome);
            audit.record_or_log(Event::ExecEnd { exec: self.number, tool: self.call.tool, ending }).await;
        }
        // The send fails if the client has disconnected.
        self.sender.send(&ToolReply::Ended(outcome), &[]).await.ok();
    }
}
