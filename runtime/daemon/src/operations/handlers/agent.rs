//! The tools for agent runs.

use std::sync::Arc;

use airlock_actors::Principal;
use airlock_base::Context;
use airlock_control::launch::LaunchRequest;
use airlock_policy::profile::Headless;
use serde_json::json;

use crate::access::Grant;
use crate::mcp_tools::AgentCall;
use crate::mcp_tools::arguments::{AgentRunArgs, wait_timeout};
use crate::operations::action::{Action, CallDetails, merge, ready};
use crate::operations::context::{CallContext, Permissions};
use crate::operations::denial::{ArgumentError, Denial, NotFound};
use crate::operations::error::CallError;
use crate::operations::launch::{Program, SessionOptions, prepare_session, start_session};
use crate::wing_services::agent_runs::{QueuedTurn, Run, RunConfig, StartedTurn, TurnPipes};
use crate::wing_services::quota::Slot;

const DEFAULT_EVENT_LIMIT: usize = 50;
const MAX_PROMPT_BYTES: usize = 1 << 20;

pub async fn authorize(
    context: &CallContext,
    permissions: Permissions,
    call: AgentCall,
    details: &mut CallDetails,
) -> Result<Action, Denial> {
    let context = context.clone();
    let owner = permissions.rights.principal.owner.clone();
    Ok(match call {
        AgentCall::Run(args) => authorize_run(context, permissions, args, details).await?,
        AgentCall::Steer(args) => {
            let run = find_run(&context, &owner, &args.run_id, details).await?;
            authorize_steer(context, permissions, run, args.prompt).await?
        }
        AgentCall::Status(args) => ready(find_run(&context, &owner, &args.run_id, details).await?.status()),
        AgentCall::Result(args) => ready(find_run(&context, &owner, &args.run_id, details).await?.result()),
        AgentCall::Events(args) => {
            let run = find_run(&context, &owner, &args.run_id, details).await?;
            ready(run.events(args.after, args.limit.unwrap_or(DEFAULT_EVENT_LIMIT)))
        }
        AgentCall::Wait(args) => {
            let run = find_run(&context, &owner, &args.run_id, details).await?;
            Box::pin(async move {
                let waiting = tokio::time::timeout(wait_timeout(args.timeout_seconds), run.finished());
                let timed_out = context.while_allowed(Grant::AgentRead, &owner, waiting).await?.is_err();
                Ok(merge(run.status(), json!({"timed_out": timed_out})))
            })
        }
        AgentCall::Stop(args) => {
            let run = find_run(&context, &owner, &args.run_id, details).await?;
            Box::pin(async move {
                context.services.runs.stop(&run).await?;
                Ok(run.status())
            })
        }
    })
}

async fn find_run(
    context: &CallContext,
    owner: &Option<String>,
    id: &str,
    details: &mut CallDetails,
) -> Result<Arc<Run>, NotFound> {
    let run = context.services.runs.find(id, owner).await.map_err(NotFound::RunRegistryUnavailable)?;
    let run = run.ok_or_else(|| NotFound::Run(id.to_owned()))?;
    details.is_unsandboxed |= run.is_unsandboxed;
    Ok(run)
}

async fn authorize_run(
    context: CallContext,
    permissions: Permissions,
    AgentRunArgs { agent, prompt, cwd, model, timeout_seconds }: AgentRunArgs,
    details: &mut CallDetails,
) -> Result<Action, Denial> {
    check_prompt(&prompt)?;
    let mut config = RunConfig { agent, cwd, model, timeout: timeout_seconds };
    let prepared = PreparedTurn::new(&context, &permissions, &config, None, details).await?;
    // Store the resolved folder, so that later turns run in the same folder no matter which client adds them.
    config.cwd = details.target.clone();
    let is_unsandboxed = details.is_unsandboxed;
    let slot = context.reserve_slot(&permissions.rights, None).await?;
    Ok(Box::pin(async move {
        let turn = prepared.start(&context, prompt, slot).await?;
        let id = turn.guard.session().info().id;
        let owner = permissions.rights.principal.owner;
        let run = Run::new(id, config, owner, turn.headless.can_resume(), is_unsandboxed);
        Ok(context.services.runs.add(run, turn).await?.status())
    }))
}

async fn authorize_steer(
    context: CallContext,
    permissions: Permissions,
    run: Arc<Run>,
    prompt: String,
) -> Result<Action, Denial> {
    check_prompt(&prompt)?;
    permissions.check_unsandboxed(run.is_unsandboxed)?;
    if !run.can_resume {
        return Err(ArgumentError::CannotResume.into());
    }
    if !run.has_queue_space() {
        return Err(Denial::QueueFull);
    }
    let slot = context.reserve_slot(&permissions.rights, run.current_slot()).await?;
    let turn = queued_turn(context.clone(), run.clone(), prompt, slot);
    Ok(Box::pin(async move {
        context.services.runs.steer(&run, turn).await?;
        Ok(run.status())
    }))
}

fn queued_turn(context: CallContext, run: Arc<Run>, prompt: String, slot: Arc<Slot>) -> QueuedTurn {
    QueuedTurn {
        slot: slot.clone(),
        launch: Box::new(move |conversation| {
            Box::pin(async move { Ok(resume(&context, &run, conversation, prompt, slot).await?) })
        }),
    }
}

/// Starts a queued turn. The access policy and the project's policy may have changed while the prompt was queued, so
/// both are checked again.
async fn resume(
    context: &CallContext,
    run: &Run,
    conversation: String,
    prompt: String,
    slot: Arc<Slot>,
) -> Result<StartedTurn, CallError> {
    let permissions = context.require(Grant::AgentRun)?;
    if permissions.rights.principal.owner != run.owner {
        return Err(CallError::PromptOwnerChanged);
    }
    let mut details = CallDetails::default();
    let prepared =
        PreparedTurn::new(context, &permissions, &run.config, Some(conversation), &mut details).await?;
    prepared.start(context, prompt, slot).await
}

fn check_prompt(prompt: &str) -> Result<(), ArgumentError> {
    if prompt.trim().is_empty() || prompt.len() > MAX_PROMPT_BYTES {
        Err(ArgumentError::Prompt)
    } else {
        Ok(())
    }
}

/// A turn whose policy has been resolved and checked.
struct PreparedTurn {
    launch: LaunchRequest,
    headless: Headless,
    principal: Principal,
}

impl PreparedTurn {
    async fn new(
        context: &CallContext,
        permissions: &Permissions,
        config: &RunConfig,
        conversation: Option<String>,
        details: &mut CallDetails,
    ) -> Result<Self, Denial> {
        let program =
            Program::HeadlessAgent { agent: config.agent.clone(), model: config.model.clone(), conversation };
        let request = SessionOptions { program, cwd: config.cwd.clone(), timeout: config.timeout };
        let session = prepare_session(context, permissions, request, details).await?;
        let headless = session.profile.and_then(|profile| profile.headless);
        Ok(Self {
            launch: session.launch,
            headless: headless.ok_or_else(|| ArgumentError::NotHeadless(config.agent.clone()))?,
            principal: permissions.rights.principal.clone(),
        })
    }

    async fn start(
        self,
        context: &CallContext,
        prompt: String,
        slot: Arc<Slot>,
    ) -> Result<StartedTurn, CallError> {
        let (pipes, stdio) = TurnPipes::new().context("make pipes for the agent")?;
        let guard = start_session(context, self.launch, stdio, self.principal, slot.clone()).await?;
        Ok(StartedTurn { prompt, slot, guard, headless: self.headless, pipes })
    }
}
