//! Checks each call of a tool against the session's policy, and starts an exec for it.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::async_io::Channel;
use crate::audit::{Event, ExecDenyReason, MAX_LOGGED_DENIED_ARGUMENTS};
use crate::exec::tool_protocol::{Call, ToolInfo, ToolReply};
use crate::exec::{Exec, ExecContext, Tools};
use crate::outcome::Outcome;
use crate::supervision::{self, ActorError, status};

/// The most tools that run at once in a session.
const MAX_EXECS: usize = 64;
/// The most characters of a denied tool's name that are logged. The agent chooses that name.
const MAX_LOGGED_NAME: usize = 64;

pub struct ToolDispatcher {
    context: Arc<ExecContext>,
    slots: Arc<Semaphore>,
    last_exec_number: u64,
}

/// Why a call does not run.
struct Denial {
    reason: ExecDenyReason,
    status: u8,
    message: String,
}

impl ToolDispatcher {
    pub fn new(context: Arc<ExecContext>) -> Self {
        Self { context, slots: Arc::new(Semaphore::new(MAX_EXECS)), last_exec_number: 0 }
    }

    /// Starts the tool for `client`, or tells `client` why it does not run.
    pub async fn exec(&mut self, tools: &Tools, call: Call, client: Channel) -> Result<(), ActorError> {
        if self.context.session.authority().is_cancelled() {
            return Ok(());
        }
        let Some(tool) = tools.get(&call.tool) else {
            let message =
                "this session has no such tool; `airlock tools list` shows the session's tools".to_owned();
            let denial = Denial { reason: ExecDenyReason::UnknownTool, status: status::NOT_FOUND, message };
            return self.deny(call, client, denial).await;
        };
        if let Err(error) = tool.spec.arguments.check(&call.args) {
            let message = format!("these arguments are refused: {error}");
            let denial =
                Denial { reason: ExecDenyReason::Arguments, status: status::NOT_EXECUTABLE, message };
            return self.deny(call, client, denial).await;
        }
        let Ok(slot) = self.slots.clone().try_acquire_owned() else {
            let message = format!("{MAX_EXECS} tools are already running; wait for one to end");
            let denial = Denial { reason: ExecDenyReason::TooMany, status: status::REFUSED, message };
            return self.deny(call, client, denial).await;
        };
        self.last_exec_number += 1;
        let label = call.tool.clone();
        let exec = Exec::new(self.last_exec_number, call, tool.clone(), self.context.clone(), client, slot);
        supervision::start(&self.context.session, label, |_| Ok(exec)).await.map(drop)
    }

    /// A denial is not a failure of the session, so the result is always `Ok`.
    async fn deny(&self, call: Call, mut client: Channel, denial: Denial) -> Result<(), ActorError> {
        let audit = &self.context.services.audit;
        let tool: String = audit.patterns.redact(&call.tool).chars().take(MAX_LOGGED_NAME).collect();
        let outcome = Outcome::with_note(denial.status, format!("{tool}: {}", denial.message));
        let args = audit.arguments(&call.args, MAX_LOGGED_DENIED_ARGUMENTS);
        audit.record_or_log(Event::ExecDeny { tool, args, reason: denial.reason }).await;
        // The send fails if the client has not waited for the response.
        client.sender.send(&ToolReply::Ended(outcome), &[]).await.ok();
        Ok(())
    }
}

/// The tools, as `tools list` shows them.
pub fn describe_tools(tools: &Tools) -> Vec<ToolInfo> {
    tools
        .iter()
        .map(|(name, tool)| ToolInfo { name: name.clone(), description: tool.spec.description.clone() })
        .collect()
}
