//! The part of a run that changes while it runs.

use std::sync::{Arc, Weak};

use airlock_actors::SessionId;
use airlock_policy::profile::Headless;
use serde::Serialize;
use serde_json::Value;

use super::output::{EventLog, RunEventKind, TurnOutput, line_event, text_event};
use crate::wing_services::quota::Slot;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RunState {
    #[default]
    Running,
    Completed,
    Failed,
    Stopped,
}

#[derive(Default)]
pub struct Progress {
    pub state: RunState,
    /// Whether `agent_stop` was called and the run has not ended yet.
    pub is_stopping: bool,
    pub queued_prompts: usize,
    /// The agent's own id for the conversation, which a later turn needs to resume it.
    pub conversation: Option<String>,
    pub turn_count: usize,
    /// The latest turn.
    pub turn: TurnProgress,
    pub events: EventLog,
}

#[derive(Default)]
pub struct TurnProgress {
    pub slot: Weak<Slot>,
    pub session: Option<SessionId>,
    pub exit_status: Option<u8>,
    pub notes: Vec<String>,
    pub output: TurnOutput,
}

impl Progress {
    pub fn begin_turn(&mut self, slot: &Arc<Slot>) {
        self.state = RunState::Running;
        self.turn_count += 1;
        self.turn = TurnProgress { slot: Arc::downgrade(slot), ..TurnProgress::default() };
    }

    pub fn add_event(&mut self, kind: RunEventKind, data: Value) {
        self.events.push(self.turn_count, kind, data);
    }

    pub fn add_stdout_line(&mut self, text: &str, headless: &Headless) {
        // A line that is not JSON becomes `null`.
        let parsed: Value = serde_json::from_str(text).unwrap_or_default();
        if let Some(conversation) = headless.conversation(&parsed) {
            self.conversation = Some(conversation.to_owned());
        }
        self.turn.output.update_answer(headless.classify_line(text, &parsed));
        self.add_event(RunEventKind::Output, line_event(text, parsed));
    }

    pub fn add_stderr_line(&mut self, text: &str) {
        self.turn.output.add_stderr_line(text);
        self.add_event(RunEventKind::Stderr, text_event(text));
    }
}
