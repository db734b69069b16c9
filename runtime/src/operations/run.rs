//! A headless agent's conversation, as its callers see it. Each of its turns is a session.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::SystemTime;

use airlock_actors::SessionId;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::quota::Slot;
use super::tools::Seconds;
use super::turns::{Running, Turn};
use crate::profile::{Headless, Line};

/// So many runs of one owner are kept once they are over.
const MOST_OVER: usize = 64;
const MOST_WAITING: usize = 16;
/// The room for a run's events, in which the oldest make way.
const EVENT_ROOM: usize = 512 << 10;
/// And for those of one answer.
const PAGE_ROOM: usize = 64 << 10;
const LONGEST_EVENT: usize = 16 << 10;
const LONGEST_ANSWER: usize = 256 << 10;
const LONGEST_ERRORS: usize = 2 << 10;

/// What stays the same from turn to turn.
pub struct Task {
    pub agent: String,
    pub cwd: Option<String>,
    pub model: Option<String>,
    pub timeout: Option<Seconds>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Running,
    Completed,
    Failed,
    Stopped,
}

pub struct Run {
    /// That of its first session.
    pub id: SessionId,
    pub task: Task,
    pub owner: Option<String>,
    pub can_resume: bool,
    pub is_unsandboxed: bool,
    progress: Mutex<Progress>,
    changed: Notify,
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

impl Run {
    pub fn new(task: Task, owner: Option<String>, first: &Running, is_unsandboxed: bool) -> Self {
        let (id, mut progress) = (first.session.0.info().id, Progress::default());
        progress.begin_turn(&first.turn.slot);
        progress.session = Some(id.clone());
        Self {
            id,
            task,
            owner,
            can_resume: first.headless.can_resume(),
            is_unsandboxed,
            progress: Mutex::new(progress),
            changed: Notify::new(),
        }
    }

    pub fn status(&self) -> Value {
        let Progress { state, turns, waiting, session, status, notes, .. } = &*self.progress();
        json!({
            "run_id": self.id, "agent": self.task.agent, "cwd": self.task.cwd, "state": state, "turns": turns,
            "waiting_prompts": waiting.len(), "session": session, "status": status, "notes": notes,
        })
    }

    pub fn events(&self, after: u64, limit: usize) -> Value {
        let (progress, mut size) = (self.progress(), 0);
        let before_first = progress.seq - progress.events.len() as u64;
        let start = after.clamp(before_first, progress.seq);
        let wanted = progress.events.iter().skip((start - before_first) as usize).take(limit);
        let fitting = wanted.take_while(|event| {
            size += event.len();
            size - event.len() < PAGE_ROOM
        });
        // An event that is nested too deep to be read again comes as text.
        let events: Vec<Value> = fitting
            .map(|event| serde_json::from_str(event).unwrap_or_else(|_| event.as_str().into()))
            .collect();
        let next = start + events.len() as u64;
        json!({"events": events, "next": next, "more": next < progress.seq, "missed": before_first.saturating_sub(after)})
    }

    /// Says whether the run was over, and needs to be driven again.
    pub fn steer(&self, turn: Turn) -> Result<bool, String> {
        self.change(|progress| {
            progress.check_room()?;
            progress.waiting.push_back(turn);
            Ok(std::mem::replace(&mut progress.state, State::Running) != State::Running)
        })
    }

    pub async fn over(&self) {
        self.until(|progress| progress.state != State::Running).await;
    }

    pub async fn stop(&self) {
        self.change(|progress| progress.is_stopping = progress.state == State::Running);
        self.until(|progress| !progress.is_stopping).await;
    }

    pub async fn until(&self, holds: impl Fn(&Progress) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&self.progress()) {
                return;
            }
            changed.await;
        }
    }

    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Progress) -> T) -> T {
        let result = change(&mut self.progress());
        self.changed.notify_waiters();
        result
    }
}

#[derive(Default)]
pub struct Runs(Mutex<Vec<Arc<Run>>>);

impl Runs {
    pub fn add(&self, run: Run) -> Arc<Run> {
        let (run, mut runs) = (Arc::new(run), self.lock());
        let is_over = |other: &Arc<Run>| other.owner == run.owner && other.progress().state != State::Running;
        let surplus = runs.iter().filter(|other| is_over(other)).count().saturating_sub(MOST_OVER);
        runs.extract_if(.., |other| is_over(other)).take(surplus).for_each(drop);
        runs.push(run.clone());
        run
    }

    pub fn find(&self, id: &str, owner: &Option<String>) -> Option<Arc<Run>> {
        self.lock().iter().find(|run| run.id.as_str() == id && run.owner == *owner).cloned()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Arc<Run>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
