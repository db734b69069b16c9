//! How far a headless run has come, with a bounded record of its output.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use airlock_actors::SessionId;
use airlock_policy::profile::{Headless, Line};
use serde::Serialize;
use serde_json::{Value, json};

use super::quota::Slot;
use super::turns::Turn;

const MOST_WAITING: usize = 16;
/// The room for a run's events, in which the oldest make way.
const EVENT_ROOM: usize = 512 << 10;
/// And for those of one answer.
const PAGE_ROOM: usize = 64 << 10;
const LONGEST_EVENT: usize = 16 << 10;
const LONGEST_ANSWER: usize = 256 << 10;
const LONGEST_ERRORS: usize = 2 << 10;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Running,
    Completed,
    Failed,
    Stopped,
}

/// `session` to `errors` are about the latest turn.
#[derive(Default)]
pub struct Progress {
    pub state: State,
    pub is_stopping: bool,
    pub waiting: VecDeque<Turn>,
    pub slot: Weak<Slot>,
    pub conversation: Option<String>,
    pub turns: usize,
    pub session: Option<SessionId>,
    pub status: Option<u8>,
    pub notes: Vec<String>,
    pub answer: Option<String>,
    pub is_cut: bool,
    is_in_pieces: bool,
    /// The end of its standard error.
    pub errors: String,
    /// As JSON. The last has the number `seq`.
    events: VecDeque<String>,
    events_size: usize,
    seq: u64,
}

impl Progress {
    pub fn begin_turn(&mut self, slot: &Arc<Slot>) {
        (self.slot, self.turns) = (Arc::downgrade(slot), self.turns + 1);
        (self.session, self.status, self.answer, self.is_cut, self.is_in_pieces) =
            (None, None, None, false, false);
        (self.notes, self.errors) = Default::default();
    }

    pub fn check_room(&self) -> Result<(), String> {
        let full = || format!("{MOST_WAITING} prompts are waiting already; use agent_wait first");
        (self.waiting.len() < MOST_WAITING).then_some(()).ok_or_else(full)
    }

    pub fn add_event(&mut self, kind: &str, data: Value) {
        self.seq += 1;
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let event = json!({"seq": self.seq, "time": time, "turn": self.turns, "kind": kind, "data": data})
            .to_string();
        self.events_size += event.len();
        self.events.push_back(event);
        while self.events_size > EVENT_ROOM {
            self.events_size -= self.events.pop_front().map_or(self.events_size, |event| event.len());
        }
    }

    pub fn add_output(&mut self, text: &str, headless: &Headless) {
        let line: Value = serde_json::from_str(text).unwrap_or_default();
        self.conversation = headless.conversation(&line).map(str::to_owned).or(self.conversation.take());
        let read = headless.read(text, &line);
        let goes_on = std::mem::replace(&mut self.is_in_pieces, matches!(read, Line::Piece(_)));
        match read {
            Line::Piece(piece) if goes_on => self.answer.get_or_insert_default().push_str(&piece),
            Line::Piece(first) => (self.answer, self.is_cut) = (Some(first), false),
            Line::Answer(answer) => (self.answer, self.is_cut) = (Some(answer.to_owned()), false),
            Line::Other => {}
        }
        if let Some(answer) = self.answer.as_mut().filter(|answer| answer.len() > LONGEST_ANSWER) {
            answer.truncate(answer.floor_char_boundary(LONGEST_ANSWER));
            self.is_cut = true;
        }
        self.add_event(
            "output",
            if line.is_object() && text.len() <= LONGEST_EVENT { line } else { cut(text) },
        );
    }

    pub fn add_error(&mut self, text: &str) {
        self.errors.extend([text, "\n"]);
        self.errors.drain(..self.errors.ceil_char_boundary(self.errors.len().saturating_sub(LONGEST_ERRORS)));
        self.add_event("stderr", cut(text));
    }

    pub fn events(&self, after: u64, limit: usize) -> Value {
        let mut size = 0;
        let before_first = self.seq - self.events.len() as u64;
        let start = after.clamp(before_first, self.seq);
        let wanted = self.events.iter().skip((start - before_first) as usize).take(limit);
        let fitting = wanted.take_while(|event| {
            size += event.len();
            size - event.len() < PAGE_ROOM
        });
        // An event that is nested too deep to be read again comes as text.
        let events: Vec<Value> = fitting
            .map(|event| serde_json::from_str(event).unwrap_or_else(|_| event.as_str().into()))
            .collect();
        let next = start + events.len() as u64;
        json!({"events": events, "next": next, "more": next < self.seq, "missed": before_first.saturating_sub(after)})
    }

    /// No prompt that waits is to follow a turn that did not complete.
    pub fn end(&mut self, state: State) {
        let dropped = std::mem::take(&mut self.waiting).len();
        self.notes
            .extend((dropped > 0).then(|| format!("prompts that were waiting and are dropped: {dropped}")));
        (self.state, self.is_stopping) = (state, false);
    }
}

fn cut(text: &str) -> Value {
    let kept = &text[..text.floor_char_boundary(LONGEST_EVENT)];
    if kept == text { kept.into() } else { format!("{kept}[cut]").into() }
}
