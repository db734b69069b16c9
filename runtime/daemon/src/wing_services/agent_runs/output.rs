//! The bounded record of what a headless agent prints.

use std::collections::VecDeque;
use std::time::SystemTime;

use airlock_policy::profile::OutputLine;
use serde::Serialize;
use serde_json::{Value, json};

/// The total size of a run's events. Beyond it, the oldest events are dropped.
const MAX_LOG_BYTES: usize = 512 << 10;
/// A page of events ends with the event that reaches this size.
const MAX_PAGE_BYTES: usize = 64 << 10;
const MAX_EVENT_BYTES: usize = 16 << 10;
const MAX_ANSWER_BYTES: usize = 256 << 10;
const MAX_STDERR_BYTES: usize = 2 << 10;

/// The answer and the error output of one turn.
#[derive(Default)]
pub struct TurnOutput {
    pub answer: Option<String>,
    pub is_answer_truncated: bool,
    /// Whether the previous line was a fragment of an answer, which the next fragment continues.
    is_in_fragments: bool,
    pub stderr_tail: String,
}

impl TurnOutput {
    pub fn update_answer(&mut self, line: OutputLine<'_>) {
        let continues_answer = self.is_in_fragments;
        self.is_in_fragments = matches!(line, OutputLine::Piece(_));
        match line {
            OutputLine::Piece(fragment) if continues_answer => {
                self.answer.get_or_insert_default().push_str(&fragment)
            }
            OutputLine::Piece(fragment) => self.replace_answer(fragment),
            OutputLine::Answer(answer) => self.replace_answer(answer.to_owned()),
            OutputLine::Other => {}
        }
        if let Some(answer) = &mut self.answer
            && answer.len() > MAX_ANSWER_BYTES
        {
            answer.truncate(answer.floor_char_boundary(MAX_ANSWER_BYTES));
            self.is_answer_truncated = true;
        }
    }

    pub fn add_stderr_line(&mut self, text: &str) {
        self.stderr_tail.extend([text, "\n"]);
        let excess = self.stderr_tail.len().saturating_sub(MAX_STDERR_BYTES);
        self.stderr_tail.drain(..self.stderr_tail.ceil_char_boundary(excess));
    }

    fn replace_answer(&mut self, answer: String) {
        self.answer = Some(answer);
        self.is_answer_truncated = false;
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RunEventKind {
    Start,
    Output,
    Stderr,
    End,
}

/// The latest events of a run. Events are numbered from 1.
#[derive(Default)]
pub struct EventLog {
    /// Serialized as JSON, oldest first.
    events: VecDeque<String>,
    total_bytes: usize,
    last_seq: u64,
}

pub struct EventPage {
    pub events: Vec<Value>,
    /// The value of `after` that gets the next page.
    pub next: u64,
    pub has_more: bool,
    /// How many of the requested events were dropped from the log already.
    pub missed: u64,
}

impl EventLog {
    pub fn push(&mut self, turn: usize, kind: RunEventKind, data: Value) {
        self.last_seq += 1;
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let event =
            json!({"seq": self.last_seq, "time": time, "turn": turn, "kind": kind, "data": data}).to_string();
        self.total_bytes += event.len();
        self.events.push_back(event);
        while self.total_bytes > MAX_LOG_BYTES
            && let Some(oldest) = self.events.pop_front()
        {
            self.total_bytes -= oldest.len();
        }
    }

    /// At most `limit` of the events that follow the one numbered `after`.
    pub fn page(&self, after: u64, limit: usize) -> EventPage {
        let dropped = self.last_seq - self.events.len() as u64;
        let start = after.clamp(dropped, self.last_seq);
        let mut events = Vec::new();
        let mut page_bytes = 0;
        for event in self.events.iter().skip((start - dropped) as usize).take(limit) {
            // An event that is nested too deeply to be parsed again is returned as text.
            events.push(serde_json::from_str(event).unwrap_or_else(|_| event.as_str().into()));
            page_bytes += event.len();
            if page_bytes >= MAX_PAGE_BYTES {
                break;
            }
        }
        let next = start + events.len() as u64;
        EventPage { events, next, has_more: next < self.last_seq, missed: dropped.saturating_sub(after) }
    }
}

/// The data of the event for a line of standard output: the parsed line if it is a small JSON object, else its text.
pub fn line_event(text: &str, parsed: Value) -> Value {
    if parsed.is_object() && text.len() <= MAX_EVENT_BYTES { parsed } else { text_event(text) }
}

/// The data of the event for a line of text, which is truncated if it is too long.
pub fn text_event(text: &str) -> Value {
    if text.len() <= MAX_EVENT_BYTES {
        return text.into();
    }
    format!("{}[cut]", &text[..text.floor_char_boundary(MAX_EVENT_BYTES)]).into()
}
