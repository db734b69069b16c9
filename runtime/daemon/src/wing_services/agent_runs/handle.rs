//! One agent run, as the MCP tools see it.

use airlock_actors::SessionId;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::progress::{Progress, RunState};
use crate::mcp_tools::arguments::Seconds;

/// The arguments of `agent_run` that apply to every turn.
pub struct RunConfig {
    pub agent: String,
    pub cwd: Option<String>,
    pub model: Option<String>,
    pub timeout: Option<Seconds>,
}

pub struct Run {
    /// The id of the first turn's session.
    pub id: SessionId,
    pub config: RunConfig,
    pub owner: Option<String>,
    /// Whether the agent's profile can continue a conversation.
    pub can_resume: bool,
    pub is_unsandboxed: bool,
    /// Only the registry and the run's own actor write to this channel.
    pub(super) progress: watch::Sender<Progress>,
}

impl Run {
    pub fn new(
        id: SessionId,
        config: RunConfig,
        owner: Option<String>,
        can_resume: bool,
        is_unsandboxed: bool,
    ) -> Self {
        Self { id, config, owner, can_resume, is_unsandboxed, progress: watch::Sender::default() }
    }

    /// The result of `agent_status`.
    pub fn status(&self) -> Value {
        self.status_at(&self.progress.borrow())
    }

    /// The result of `agent_result`.
    pub fn result(&self) -> Value {
        let progress = self.progress.borrow();
        let output = &progress.turn.output;
        let mut result = self.status_at(&progress);
        result["result"] = json!(output.answer.as_ref().filter(|_| progress.state != RunState::Running));
        result["truncated"] = json!(output.is_answer_truncated);
        result["stderr"] = json!((progress.state == RunState::Failed).then_some(&output.stderr_tail));
        result
    }

    /// The result of `agent_events`: at most `limit` of the events that follow the one numbered `after`.
    pub fn events(&self, after: u64, limit: usize) -> Value {
        let progress = self.progress.borrow();
        let page = progress.events.page(after, limit);
        let mut result = self.status_at(&progress);
        result["events"] = Value::Array(page.events);
        result["next"] = json!(page.next);
        result["more"] = json!(page.has_more);
        result["missed"] = json!(page.missed);
        result
    }

    /// Completes once the run has completed, failed or been stopped.
    pub async fn finished(&self) {
        self.wait_until(|progress| progress.state != RunState::Running).await;
    }

    pub(super) fn is_running(&self) -> bool {
        self.progress.borrow().state == RunState::Running
    }

    pub(super) async fn wait_until(&self, condition: impl FnMut(&Progress) -> bool) {
        // This cannot fail, because `self` holds the sender.
        self.progress.subscribe().wait_for(condition).await.ok();
    }

    fn status_at(&self, progress: &Progress) -> Value {
        json!({
            "run_id": self.id,
            "agent": self.config.agent,
            "cwd": self.config.cwd,
            "state": progress.state,
            "turns": progress.turn_count,
            "waiting_prompts": progress.queued_prompts,
            "session": progress.turn.session,
            "status": progress.turn.exit_status,
            "notes": progress.turn.notes,
        })
    }
}
