//! The adapter that runs every [`Worker`] as a ractor actor, and applies its children's [`Spec`]s.
//!
//! [`Spec`]: super::spec::Spec

use std::any::Any;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::time::Instant;

use super::address::{Address, Mail};
use super::spec::OnFailure;
use super::{Node, Reason, Role};

/// Why an actor cannot go on.
pub type Fault = Box<dyn std::error::Error + Send + Sync>;

/// An actor's state and behaviour. Its resource is released by dropping it.
///
/// `begin`, `handle` and the two child hooks are cut short at their next `await` when the actor is told
/// to stop. `finish` always runs, also after one of them panicked.
pub trait Worker: Sized + Send + 'static {
    type Message: Send + 'static;
    const ROLE: Role;

    fn begin(&mut self, _me: &Address<Self::Message>) -> impl Future<Output = Result<(), Fault>> + Send {
        async { Ok(()) }
    }

    fn handle(
        &mut self,
        _me: &Address<Self::Message>,
        _message: Self::Message,
    ) -> impl Future<Output = Result<(), Fault>> + Send {
        async { Ok(()) }
    }

    /// A child has stopped, for whatever reason.
    fn child_ended(&mut self) {}

    /// A child whose role is restarted has failed, within its budget.
    fn restart(
        &mut self,
        _me: &Arc<Node>,
        role: Role,
        _cause: &str,
    ) -> impl Future<Output = Result<(), Fault>> + Send {
        async move { Err(format!("cannot restart {role:?}").into()) }
    }

    /// Runs once everything beneath the actor, and each of its tasks, has ended.
    fn finish(self, _me: &Node, _reason: &Reason) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// Starts a child of `parent`. `build` may give the child's node tasks.
pub async fn start<W: Worker>(
    parent: &Arc<Node>,
    label: impl Into<String>,
    build: impl FnOnce(&Arc<Node>) -> Result<W, Fault>,
) -> Result<Address<W::Message>, Fault> {
    let supervisor = parent.cell.get().filter(|_| W::ROLE.spec().parents.contains(&parent.role()));
    let supervisor =
        supervisor.ok_or_else(|| format!("{:?} cannot supervise {:?}", parent.role(), W::ROLE))?;
    let node = Node::new(Some(parent), W::ROLE, label.into());
    let started = async {
        let state = State::build(&node, build)?;
        Ok(Actor::spawn_linked(None, Adapter(PhantomData), state, supervisor.clone()).await?.0)
    };
    match started.await {
        Ok(actor) => Ok(Address::new(actor, node)),
        Err(fault) => {
            parent.remove_child(|child| std::ptr::eq(child, &*node));
            Err(fault)
        }
    }
}

/// Starts an actor that nothing supervises.
pub async fn start_root<W: Worker>(worker: W) -> Result<Address<W::Message>, Fault> {
    let node = Node::new(None, W::ROLE, String::new());
    let (actor, _) = Actor::spawn(None, Adapter(PhantomData), State::build(&node, |_| Ok(worker))?).await?;
    Ok(Address::new(actor, node))
}

/// The cause of a failure, be it an error or a panic.
pub(super) fn caught(outcome: Result<Result<(), Fault>, Box<dyn Any + Send>>) -> Result<(), String> {
    let panic = match outcome {
        Ok(result) => return result.map_err(|fault| fault.to_string()),
        Err(panic) => panic,
    };
    let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
    Err(format!("panicked: {}", text.unwrap_or("no message")))
}

struct Adapter<W>(PhantomData<fn() -> W>);

struct State<W> {
    /// It and its futures are boxed, as each layer around them would copy them otherwise.
    worker: Option<Box<W>>,
    node: Arc<Node>,
    failures: HashMap<Role, Vec<Instant>>,
}

/// Reached without `post_stop` if ractor kills the actor. The worker's guards still release its resource.
impl<W> Drop for State<W> {
    fn drop(&mut self) {
        self.worker = None;
        self.node.mark_done();
    }
}

impl<W: Worker> State<W> {
    fn build(node: &Arc<Node>, build: impl FnOnce(&Arc<Node>) -> Result<W, Fault>) -> Result<Self, Fault> {
        let mut state = Self { worker: None, node: node.clone(), failures: HashMap::new() };
        state.worker = Some(Box::new(build(node)?));
        Ok(state)
    }

    async fn supervise(&mut self, child: &Node) -> Result<(), Fault> {
        let Some(worker) = &mut self.worker else { return Ok(()) };
        worker.child_ended();
        let (role, Some(cause)) = (child.role(), child.failure()) else { return Ok(()) };
        let OnFailure::Restart { budget, within } = role.spec().on_failure else { return Ok(()) };
        let recent = self.failures.entry(role).or_default();
        recent.retain(|time| time.elapsed() < within);
        recent.push(Instant::now());
        if recent.len() > budget {
            return Err(format!("{role:?} failed {} times in {within:?}, last: {cause}", recent.len()).into());
        }
        Box::pin(worker.restart(&self.node, role, cause)).await
    }
}

/// Runs one step of an actor. A failed actor takes no further step while it waits for its turn to stop.
async fn step(node: &Node, work: impl Future<Output = Result<(), Fault>>) -> Result<(), ActorProcessingErr> {
    if node.failure().is_none()
        && let Some(outcome) =
            node.stopping().run_until_cancelled(AssertUnwindSafe(work).catch_unwind()).await
        && let Err(cause) = caught(outcome)
    {
        node.fail(cause);
    }
    Ok(())
}

impl<W: Worker> Actor for Adapter<W> {
    type Msg = Mail<W::Message>;
    type State = State<W>;
    type Arguments = State<W>;

    async fn pre_start(
        &self,
        myself: ActorRef<Self::Msg>,
        state: State<W>,
    ) -> Result<State<W>, ActorProcessingErr> {
        state.node.cell.get_or_init(|| myself.get_cell());
        // A task may have stopped the node before there was an actor to tell.
        if state.node.stopping().is_cancelled() {
            myself.stop(None);
        }
        #[cfg(any(test, feature = "faults"))]
        state.node.make_panic.get_or_init(|| Box::new(move || drop(myself.cast(Mail::Panic))));
        Ok(state)
    }

    async fn post_start(
        &self,
        myself: ActorRef<Self::Msg>,
        state: &mut State<W>,
    ) -> Result<(), ActorProcessingErr> {
        let Some(worker) = &mut state.worker else { return Ok(()) };
        let me = Address::new(myself, state.node.clone());
        step(&state.node, async { Box::pin(worker.begin(&me)).await }).await
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        mail: Self::Msg,
        state: &mut State<W>,
    ) -> Result<(), ActorProcessingErr> {
        let Some(worker) = &mut state.worker else { return Ok(()) };
        let me = Address::new(myself, state.node.clone());
        step(&state.node, async {
            match mail {
                Mail::Message(message) => Box::pin(worker.handle(&me, message)).await,
                #[cfg(any(test, feature = "faults"))]
                Mail::Panic => panic!("injected fault"),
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
            SupervisionEvent::ActorFailed(cell, fault) => (cell, Some(fault.to_string())),
            _ => return Ok(()),
        };
        let node = state.node.clone();
        let Some(child) = node.remove_child(|child| child.cell.get() == Some(&cell)) else { return Ok(()) };
        if let Some(cause) = uncaught {
            child.fail(cause);
        }
        step(&node, state.supervise(&child)).await
    }

    async fn post_stop(
        &self,
        _: ActorRef<Self::Msg>,
        state: &mut State<W>,
    ) -> Result<(), ActorProcessingErr> {
        let node = &state.node;
        let reason = node.reason().unwrap_or(&Reason::Finished);
        node.stop_beneath(reason, &[]).await;
        node.end_tasks().await;
        if let Some(worker) = state.worker.take() {
            Box::pin(worker.finish(node, reason)).await;
        }
        node.mark_done();
        Ok(())
    }
}
