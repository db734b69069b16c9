//! The actor that owns the session and the pipes of an active run's current turn.

use std::sync::Arc;

use airlock_actors::supervision::{ActorError, Address, Node, Role, Worker};

use super::handle::Run;
use super::progress::RunState;
use super::turn::{QueuedTurn, StartedTurn};

/// A turn to run. The registry sends the next turn only after the previous one has ended.
pub enum RunTurn {
    /// The first turn of a run, whose session `agent_run` has started.
    First(Box<StartedTurn>),
    /// A turn that `agent_steer` has added.
    Queued(QueuedTurn),
}

/// Reports to the registry how a turn ended. The node is that of the reporting actor.
pub type OnTurnEnded = Arc<dyn Fn(Arc<Node>, RunState) + Send + Sync>;

pub struct AgentRun {
    pub run: Arc<Run>,
    pub on_turn_ended: OnTurnEnded,
}

impl Worker for AgentRun {
    type Message = RunTurn;
    const ROLE: Role = Role::AgentRun;

    async fn handle(&mut self, me: &Address<RunTurn>, turn: RunTurn) -> Result<(), ActorError> {
        let run = self.run.clone();
        let on_turn_ended = self.on_turn_ended.clone();
        let node = me.node().clone();
        // The turn runs in a task, which gets time to read the rest of the output when the actor is stopped. Code in
        // this handler would be cancelled instead.
        me.node().spawn(async move {
            let state = match turn {
                RunTurn::First(turn) => turn.run(&run).await,
                RunTurn::Queued(turn) => turn.run(&run).await,
            };
            on_turn_ended(node, state);
            Ok(())
        });
        Ok(())
    }
}
