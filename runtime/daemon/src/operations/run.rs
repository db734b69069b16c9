//! A headless agent's conversation, as its callers see it. Each of its turns is a session.

use std::sync::Arc;

use airlock_actors::SessionId;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::progress::{Progress, State};
use super::tools::Seconds;
use super::turns::{Running, Turn};

/// So many runs of one owner are kept once they are over.
const MOST_OVER: usize = 64;

/// What stays the same from turn to turn.
pub struct Task {
    pub agent: String,
    pub cwd: Option<String>,
    pub model: Option<String>,
    pub timeout: Option<Seconds>,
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
        self.progress.lock()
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
        self.0.lock()
    }
}
