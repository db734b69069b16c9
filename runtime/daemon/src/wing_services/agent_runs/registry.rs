//! The actor that owns the table of runs and their queued prompts.

use std::collections::VecDeque;
use std::sync::Arc;

use airlock_actors::supervision::{ActorError, ActorStopped, Address, Node, Reason, Role, Worker};
use airlock_actors::{Daemon, supervision};
use tokio::sync::oneshot;

use super::handle::Run;
use super::progress::RunState;
use super::run_actor::{AgentRun, OnTurnEnded, RunTurn};
use super::turn::{QueuedTurn, StartedTurn};
use crate::wing_services::quota::Slot;

/// How many finished runs are kept for each owner.
const MAX_FINISHED_RUNS: usize = 64;
const MAX_QUEUED_PROMPTS: usize = 16;
const LOST_RUN_NOTE: &str = "the daemon lost this run; see daemon.log in the state directory";

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("{MAX_QUEUED_PROMPTS} prompts are waiting already; use agent_wait first")]
    QueueFull,
    #[error("the daemon keeps only the latest runs, and has just removed this one; use agent_run")]
    Removed,
    #[error("cannot supervise the run: {0}")]
    Supervision(ActorError),
    #[error(transparent)]
    Unavailable(#[from] ActorStopped),
}

enum Message {
    /// Add a run whose first turn has started.
    Add(Arc<Run>, Box<StartedTurn>, oneshot::Sender<Result<(), RunError>>),
    Find {
        id: String,
        owner: Option<String>,
        reply: oneshot::Sender<Option<Arc<Run>>>,
    },
    /// Queue a turn. If the run has finished, the turn starts at once.
    Steer(Arc<Run>, QueuedTurn, oneshot::Sender<Result<(), RunError>>),
    /// Begin to stop a run. The reply does not wait for the run to end.
    Stop(Arc<Run>, oneshot::Sender<()>),
    /// The turn of the `AgentRun` actor with this node has ended.
    TurnEnded(Arc<Node>, RunState),
    /// Add a run without a session, which a unit test cannot start.
    #[cfg(test)]
    AddCompleted(Arc<Run>, oneshot::Sender<()>),
}

/// The interface to the actor. The actor is never restarted, because its failure ends the daemon.
pub struct AgentRunRegistryHandle(Address<Message>);

impl AgentRunRegistryHandle {
    pub async fn start(daemon: &Daemon) -> Result<Self, ActorError> {
        let service = daemon.start_service(|_| Ok(AgentRunRegistry::default())).await?;
        Ok(Self(service.current()))
    }

    pub async fn add(&self, run: Run, first_turn: StartedTurn) -> Result<Arc<Run>, RunError> {
        let run = Arc::new(run);
        self.0.ask(|reply| Message::Add(run.clone(), Box::new(first_turn), reply)).await??;
        Ok(run)
    }

    /// Finds a run of `owner`. The runs of other owners are not found.
    pub async fn find(&self, id: &str, owner: &Option<String>) -> Result<Option<Arc<Run>>, ActorStopped> {
        self.0.ask(|reply| Message::Find { id: id.to_owned(), owner: owner.clone(), reply }).await
    }

    pub async fn steer(&self, run: &Arc<Run>, turn: QueuedTurn) -> Result<(), RunError> {
        self.0.ask(|reply| Message::Steer(run.clone(), turn, reply)).await?
    }

    /// Ends the current turn and drops the queued ones. Completes when the run has ended.
    pub async fn stop(&self, run: &Arc<Run>) -> Result<(), ActorStopped> {
        self.0.ask(|reply| Message::Stop(run.clone(), reply)).await?;
        run.wait_until(|progress| !progress.is_stopping).await;
        Ok(())
    }
}

impl Run {
    /// Whether one more prompt can be queued.
    pub fn has_queue_space(&self) -> bool {
        self.progress.borrow().queued_prompts < MAX_QUEUED_PROMPTS
    }

    /// The quota slot of the current turn, which a queued turn can share.
    pub fn current_slot(&self) -> Option<Arc<Slot>> {
        self.progress.borrow().turn.slot.upgrade()
    }
}

#[derive(Default)]
struct AgentRunRegistry {
    /// Oldest first.
    entries: Vec<Entry>,
}

struct Entry {
    run: Arc<Run>,
    /// A run has an actor only while it is running.
    actor: Option<Address<RunTurn>>,
    queue: VecDeque<QueuedTurn>,
}

impl Worker for AgentRunRegistry {
    type Message = Message;
    const ROLE: Role = Role::AgentRunRegistry;

    async fn handle(&mut self, me: &Address<Message>, message: Message) -> Result<(), ActorError> {
        match message {
            Message::Add(run, first_turn, reply) => {
                reply.send(self.add(me, run, first_turn).await).ok();
            }
            Message::Find { id, owner, reply } => {
                let mut runs = self.entries.iter().map(|entry| &entry.run);
                reply.send(runs.find(|run| run.id.as_str() == id && run.owner == owner).cloned()).ok();
            }
            Message::Steer(run, turn, reply) => {
                reply.send(self.steer(me, &run, turn).await).ok();
            }
            Message::Stop(run, reply) => {
                run.progress
                    .send_modify(|progress| progress.is_stopping = progress.state == RunState::Running);
                reply.send(()).ok();
            }
            Message::TurnEnded(node, state) => {
                // No entry has the node if the actor failed and `child_ended` was called first.
                if let Some(entry) = self.entries.iter_mut().find(|entry| entry.has_actor(&node)) {
                    entry.turn_ended(state);
                }
            }
            #[cfg(test)]
            Message::AddCompleted(run, reply) => {
                self.entries.push(Entry { run, actor: None, queue: VecDeque::new() });
                reply.send(()).ok();
            }
        }
        Ok(())
    }

    /// Marks each run whose actor has failed or was stopped as lost, so that the run does not appear to be running.
    fn child_ended(&mut self) {
        for entry in &mut self.entries {
            if entry.actor.as_ref().is_some_and(|actor| actor.node().is_done()) {
                entry.mark_lost();
            }
        }
    }
}

impl AgentRunRegistry {
    async fn add(
        &mut self,
        me: &Address<Message>,
        run: Arc<Run>,
        turn: Box<StartedTurn>,
    ) -> Result<(), RunError> {
        let mut entry = Entry { run, actor: None, queue: VecDeque::new() };
        entry.start_actor(me).await?;
        entry.run.progress.send_modify(|progress| {
            progress.begin_turn(&turn.slot);
            progress.turn.session = Some(turn.guard.session().info().id);
        });
        entry.send(RunTurn::First(turn));
        self.remove_oldest_finished(&entry.run.owner);
        self.entries.push(entry);
        Ok(())
    }

    async fn steer(
        &mut self,
        me: &Address<Message>,
        run: &Arc<Run>,
        turn: QueuedTurn,
    ) -> Result<(), RunError> {
        let entry =
            self.entries.iter_mut().find(|entry| Arc::ptr_eq(&entry.run, run)).ok_or(RunError::Removed)?;
        if !run.has_queue_space() {
            return Err(RunError::QueueFull);
        }
        if entry.actor.is_some() {
            entry.queue.push_back(turn);
            run.progress.send_modify(|progress| progress.queued_prompts = entry.queue.len());
        } else {
            entry.start_actor(me).await?;
            entry.start_turn(turn);
        }
        Ok(())
    }

    fn remove_oldest_finished(&mut self, owner: &Option<String>) {
        let is_finished = |entry: &Entry| entry.run.owner == *owner && !entry.run.is_running();
        let finished = self.entries.iter().filter(|entry| is_finished(entry)).count();
        let excess = finished.saturating_sub(MAX_FINISHED_RUNS);
        self.entries.extract_if(.., |entry| is_finished(entry)).take(excess).for_each(drop);
    }
}

impl Entry {
    fn has_actor(&self, node: &Arc<Node>) -> bool {
        self.actor.as_ref().is_some_and(|actor| Arc::ptr_eq(actor.node(), node))
    }

    async fn start_actor(&mut self, registry: &Address<Message>) -> Result<(), RunError> {
        let mailbox = registry.clone();
        let on_turn_ended: OnTurnEnded = Arc::new(move |node, state| {
            // The registry is gone only if the daemon is stopping.
            mailbox.tell(Message::TurnEnded(node, state)).ok();
        });
        let actor = AgentRun { run: self.run.clone(), on_turn_ended };
        let started = supervision::start(registry.node(), self.run.id.as_str(), |_| Ok(actor)).await;
        self.actor = Some(started.map_err(RunError::Supervision)?);
        Ok(())
    }

    fn start_turn(&mut self, turn: QueuedTurn) {
        self.run.progress.send_modify(|progress| {
            progress.queued_prompts = self.queue.len();
            progress.begin_turn(&turn.slot);
        });
        self.send(RunTurn::Queued(turn));
    }

    fn send(&mut self, turn: RunTurn) {
        if self.actor.as_ref().is_none_or(|actor| actor.tell(turn).is_err()) {
            self.mark_lost();
        }
    }

    /// Starts the next turn, or finishes the run. Only a turn that has completed is followed by another.
    fn turn_ended(&mut self, state: RunState) {
        let state = if self.run.progress.borrow().is_stopping { RunState::Stopped } else { state };
        if state == RunState::Completed
            && let Some(next) = self.queue.pop_front()
        {
            self.start_turn(next);
        } else {
            self.finish(state);
        }
    }

    fn mark_lost(&mut self) {
        self.run.progress.send_modify(|progress| progress.turn.notes.push(LOST_RUN_NOTE.to_owned()));
        self.finish(RunState::Failed);
    }

    fn finish(&mut self, state: RunState) {
        if let Some(actor) = self.actor.take() {
            actor.node().stop(Reason::Finished);
        }
        // The queued turns release their quota slots before a caller can see that the run has finished.
        let dropped = self.queue.len();
        self.queue.clear();
        self.run.progress.send_modify(|progress| {
            if dropped > 0 {
                progress.turn.notes.push(format!("prompts that were waiting and are dropped: {dropped}"));
            }
            progress.queued_prompts = 0;
            progress.state = state;
            progress.is_stopping = false;
        });
    }
}

#[cfg(test)]
impl AgentRunRegistryHandle {
    pub async fn add_completed(&self, run: Run) -> Arc<Run> {
        run.progress.send_modify(|progress| {
            progress.state = RunState::Completed;
            progress.conversation = Some("conversation".to_owned());
        });
        let run = Arc::new(run);
        self.0.ask(|reply| Message::AddCompleted(run.clone(), reply)).await.unwrap();
        run
    }
}
