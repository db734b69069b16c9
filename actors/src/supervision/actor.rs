//! The adapter that runs every [`Worker`] as a ractor actor, and applies its children's [`Spec`]s.
//!
//! [`Spec`]: super::spec::Spec

use std::collections::HashMap;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::time::Instant;

use super::address::{Address, Envelope};
use super::error::{ActorError, SupervisionError, failure_cause};
use super::spec::OnFailure;
use super::{Node, Reason, Role};

/// An actor's state and behaviour. Dropping the worker must release the actor's resource.
///
/// The methods run one at a time. An error or a panic in one of them fails the actor, and the role's [`OnFailure`]
/// decides what follows. When the actor's turn to stop comes, `begin`, `handle` and `restart` are cancelled at their
/// next `await`, and the messages still in the mailbox are dropped. `finish` runs after that, even after a panic,
/// unless the actor is killed for exceeding its `stop_timeout`.
pub trait Worker: Sized + Send + 'static {
    /// What the actor's [`Address`] accepts.
    type Message: Send + 'static;
    /// Selects the actor's entry in the spec.
    const ROLE: Role;

    /// Runs before the first message. [`start`] does not wait for it.
    fn begin(
        &mut self,
        _this: &Address<Self::Message>,
    ) -> impl Future<Output = Result<(), ActorError>> + Send {
        async { Ok(()) }
    }

    /// Handles one message. Later messages wait meanwhile, so pass slow work to [`Node::spawn`].
    fn handle(
        &mut self,
        _this: &Address<Self::Message>,
        _message: Self::Message,
    ) -> impl Future<Output = Result<(), ActorError>> + Send {
        async { Ok(()) }
    }

    /// Called when a child has stopped, for any reason.
    fn child_ended(&mut self) {}

    /// Called when a child with [`OnFailure::Restart`] has failed within its limit. Must start a replacement.
    fn restart(
        &mut self,
        _this: &Arc<Node>,
        role: Role,
        _cause: &str,
    ) -> impl Future<Output = Result<(), ActorError>> + Send {
        async move { Err(SupervisionError::CannotRestart(role).into()) }
    }

    /// Runs after all of the actor's descendants and tasks have ended.
    fn finish(self, _this: &Node, _reason: &Reason) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// Starts an actor as a child of `parent`, whose role must be among the `parents` in the child's spec.
///
/// `label` distinguishes the actor from its siblings in `daemon status`. `build` creates the worker, and may spawn
/// tasks on the new node.
pub async fn start<W: Worker>(
    parent: &Arc<Node>,
    label: impl Into<String>,
    build: impl FnOnce(&Arc<Node>) -> Result<W, ActorError>,
) -> Result<Address<W::Message>, ActorError> {
    let supervisor = parent.cell.get().filter(|_| W::ROLE.spec().parents.contains(&parent.role()));
    let supervisor =
        supervisor.ok_or(SupervisionError::WrongParent { parent: parent.role(), child: W::ROLE })?;
    let node = Node::new(Some(parent), W::ROLE, label.into());
    let started = async {
        let state = State::build(&node, build)?;
        Ok(Actor::spawn_linked(None, Adapter(PhantomData), state, supervisor.clone()).await?.0)
    };
    match started.await {
        Ok(actor) => Ok(Address::new(actor, node)),
        Err(error) => {
            parent.remove_child(|child| std::ptr::eq(child, &*node));
            Err(error)
        }
    }
}

/// Starts an actor that nothing supervises.
pub async fn start_root<W: Worker>(worker: W) -> Result<Address<W::Message>, ActorError> {
    let node = Node::new(None, W::ROLE, String::new());
    let (actor, _) = Actor::spawn(None, Adapter(PhantomData), State::build(&node, |_| Ok(worker))?).await?;
    Ok(Address::new(actor, node))
}

struct Adapter<W>(PhantomData<fn() -> W>);

struct State<W> {
    /// The worker and its futures are boxed, because each enclosing future would otherwise hold a copy.
    worker: Option<Box<W>>,
    node: Arc<Node>,
    /// The times of the recent failures of children, by role.
    failures: HashMap<Role, Vec<Instant>>,
}

/// Also runs when ractor kills the actor and skips `post_stop`. Dropping the worker still releases its resource.
impl<W> Drop for State<W> {
    fn drop(&mut self) {
        self.worker = None;
        self.node.mark_done();
    }
}

impl<W: Worker> State<W> {
    fn build(
        node: &Arc<Node>,
        build: impl FnOnce(&Arc<Node>) -> Result<W, ActorError>,
    ) -> Result<Self, ActorError> {
        let mut state = Self { worker: None, node: node.clone(), failures: HashMap::new() };
        state.worker = Some(Box::new(build(node)?));
        Ok(state)
    }

    /// Handles the end of `child`, and restarts the child if it failed and its spec allows a restart.
    async fn supervise(&mut self, child: &Node) -> Result<(), ActorError> {
        let Some(worker) = &mut self.worker else { return Ok(()) };
        worker.child_ended();
        let role = child.role();
        let Some(cause) = child.failure() else { return Ok(()) };
        let OnFailure::Restart { max_restarts, period } = role.spec().on_failure else { return Ok(()) };
        let recent = self.failures.entry(role).or_default();
        recent.retain(|time| time.elapsed() < period);
        recent.push(Instant::now());
        if recent.len() > max_restarts {
            let (failures, last_cause) = (recent.len(), cause.clone());
            return Err(SupervisionError::TooManyFailures { role, failures, period, last_cause }.into());
        }
        Box::pin(worker.restart(&self.node, role, cause)).await
    }
}

/// Runs one step of an actor. A failed actor takes no further step while it waits for its turn to stop.
async fn run_step(
    node: &Node,
    work: impl Future<Output = Result<(), ActorError>>,
) -> Result<(), ActorProcessingErr> {
    if node.failure().is_none()
        && let Some(result) = node.stopping().run_until_cancelled(AssertUnwindSafe(work).catch_unwind()).await
        && let Some(cause) = failure_cause(result)
    {
        node.fail(cause);
    }
    Ok(())
}

impl<W: Worker> Actor for Adapter<W> {
    type Msg = Envelope<W::Message>;
    type State = State<W>;
    type Arguments = State<W>;

    async fn pre_start(
        &self,
        myself: ActorRef<Self::Msg>,
        state: State<W>,
    ) -> Result<State<W>, ActorProcessingErr> {
        state.node.cell.get_or_init(|| myself.get_cell());
        // A task may have stopped the node before the ractor actor existed.
        if state.node.stopping().is_cancelled() {
            myself.stop(None);
        }
        #[cfg(any(test, feature = "faults"))]
        state.node.send_panic.get_or_init(|| Box::new(move || drop(myself.cast(Envelope::Panic))));
        Ok(state)
    }

    async fn post_start(
        &self,
        myself: ActorRef<Self::Msg>,
        state: &mut State<W>,
    ) -> Result<(), ActorProcessingErr> {
        let Some(worker) = &mut state.worker else { return Ok(()) };
        let this = Address::new(myself, state.node.clone());
        run_step(&state.node, async { Box::pin(worker.begin(&this)).await }).await
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        envelope: Self::Msg,
        state: &mut State<W>,
    ) -> Result<(), ActorProcessingErr> {
        let Some(worker) = &mut state.worker else { return Ok(()) };
        let this = Address::new(myself, state.node.clone());
        run_step(&state.node, async {
            match envelope {
                Envelope::Message(message) => Box::pin(worker.handle(&this, message)).await,
                #[cfg(any(test, feature = "faults"))]
                Envelope::Panic => panic!("injected fault"),
            }
        })
        .await
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<Self::Msg>,
        event: SupervisionEvent,
        state: &mut State<W>,
    ) -> Result<(), ActorProcessingErr> {
        let (cell, uncaught) = match event {
            SupervisionEvent::ActorTerminated(cell, ..) => (cell, None),
            SupervisionEvent::ActorFailed(cell, error) => (cell, Some(error.to_string())),
            _ => return Ok(()),
        };
        let node = state.node.clone();
        let Some(child) = node.remove_child(|child| child.cell.get() == Some(&cell)) else { return Ok(()) };
        if let Some(cause) = uncaught {
            child.fail(cause);
        }
        run_step(&node, state.supervise(&child)).await
    }

    async fn post_stop(
        &self,
        _: ActorRef<Self::Msg>,
        state: &mut State<W>,
    ) -> Result<(), ActorProcessingErr> {
        let node = &state.node;
        let reason = node.reason().unwrap_or(&Reason::Finished);
        node.stop_descendants(reason, &[]).await;
        node.end_tasks().await;
        if let Some(worker) = state.worker.take() {
            Box::pin(worker.finish(node, reason)).await;
        }
        node.mark_done();
        Ok(())
    }
}
