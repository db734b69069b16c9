//! An actor's place in the tree: its tokens, its tasks, and the ordered stop of all beneath it.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock, Weak};

use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use ractor::ActorCell;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::actor::{Fault, caught};
use super::spec::{OnFailure, STOP_ORDER};
use super::{Reason, Role};

/// One live actor, whatever its type.
pub struct Node {
    role: Role,
    label: String,
    parent: Weak<Node>,
    children: Mutex<Vec<Arc<Node>>>,
    pub(super) cell: OnceLock<ActorCell>,
    reason: OnceLock<Reason>,
    /// Set if this actor itself failed, rather than one above it.
    failure: OnceLock<String>,
    /// The roles that were seen to stop beneath this actor while it was ending, in order.
    stopped: Mutex<Vec<Role>>,
    /// A child of the supervisor's, so that cancelling it reaches the whole subtree at once.
    authority: CancellationToken,
    stopping: CancellationToken,
    end_tasks: CancellationToken,
    tasks: TaskTracker,
    done: CancellationToken,
    #[cfg(any(test, feature = "faults"))]
    pub(super) make_panic: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

/// The live tree, as `daemon status` shows it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TreeView {
    /// The actor's role.
    pub role: Role,
    /// What tells it from its siblings; may be empty.
    pub label: String,
    /// The actors it supervises.
    pub children: Vec<TreeView>,
}

impl Node {
    pub(super) fn new(parent: Option<&Arc<Self>>, role: Role, label: String) -> Arc<Self> {
        let authority = parent.map_or_else(CancellationToken::new, |parent| parent.authority.child_token());
        let node = Arc::new(Self {
            role,
            label,
            parent: parent.map_or_else(Weak::new, Arc::downgrade),
            children: Mutex::default(),
            cell: OnceLock::new(),
            reason: OnceLock::new(),
            failure: OnceLock::new(),
            stopped: Mutex::default(),
            end_tasks: if role.holds_authority() {
                authority.child_token()
            } else {
                CancellationToken::new()
            },
            authority,
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
            done: CancellationToken::new(),
            #[cfg(any(test, feature = "faults"))]
            make_panic: OnceLock::new(),
        });
        parent.inspect(|parent| parent.children.lock().push(node.clone()));
        node
    }

    /// The actor's role.
    pub fn role(&self) -> Role {
        self.role
    }

    /// Why it is ending or has ended.
    pub fn reason(&self) -> Option<&Reason> {
        self.reason.get()
    }

    /// Cancelled when this actor or one above it is revoked or starts to end.
    pub(crate) fn authority(&self) -> &CancellationToken {
        &self.authority
    }

    /// Cancelled when this actor's own turn to stop has come.
    pub fn stopping(&self) -> &CancellationToken {
        &self.stopping
    }

    /// Waits until its own turn to stop has come.
    pub async fn ending(&self) {
        self.stopping.cancelled().await;
    }

    /// Whether it has stopped, with everything beneath it.
    pub fn is_done(&self) -> bool {
        self.done.is_cancelled()
    }

    /// Waits until it has.
    pub async fn done(&self) {
        self.done.cancelled().await;
    }

    /// Runs `work` for as long as the actor lives. An error or a panic in it is the actor's failure.
    pub fn spawn(self: &Arc<Self>, work: impl Future<Output = Result<(), Fault>> + Send + 'static) {
        let (node, work) = (self.clone(), Box::pin(work));
        self.tasks.spawn(async move {
            let ended = node.end_tasks.run_until_cancelled(AssertUnwindSafe(work).catch_unwind()).await;
            if let Some(Err(cause)) = ended.map(caught) {
                node.fail(cause);
            }
        });
    }

    /// Cuts the subtree's authority and fixes why it will end, without stopping anything yet.
    pub(crate) fn condemn(&self, reason: &Reason) {
        self.reason.get_or_init(|| reason.clone());
        self.children().iter().for_each(|child| child.condemn(reason));
        self.authority.cancel();
    }

    /// Ends the actor: everything beneath it first, in [`STOP_ORDER`].
    pub fn stop(&self, reason: Reason) {
        self.condemn(self.reason().unwrap_or(&reason));
        self.stopping.cancel();
        self.cell.get().inspect(|cell| cell.stop(None));
    }

    /// Returns once the supervisor's authority is cut.
    pub(crate) async fn supervisor_ending(&self) {
        if let Some(parent) = self.parent.upgrade() {
            parent.authority.cancelled().await;
        }
    }

    /// Spawns a task whose end is the actor's.
    pub fn spawn_to_end(self: &Arc<Self>, work: impl Future<Output = Result<(), Fault>> + Send + 'static) {
        let actor = self.clone();
        self.spawn(async move { work.await.map(|()| actor.stop(Reason::Finished)) });
    }

    pub(crate) fn stop_parent(&self, reason: Reason) {
        self.parent.upgrade().inspect(|parent| parent.stop(reason));
    }

    pub(crate) fn fail(&self, cause: String) {
        tracing::error!("{:?} {} failed: {}", self.role, self.label, cause.escape_debug());
        let reason = Reason::Failed { role: self.role, cause: cause.clone() };
        self.failure.get_or_init(|| cause);
        match (self.role.spec().on_failure, self.parent.upgrade()) {
            // The supervisor ends first, so that this actor stops in its turn, not ahead of its siblings.
            (OnFailure::EndParent, Some(parent)) => parent.stop(reason),
            (OnFailure::Restart { .. }, Some(parent)) => {
                parent.adopt(std::mem::take(&mut self.children.lock()));
                self.stop(reason);
            }
            _ => self.stop(reason),
        }
    }

    fn adopt(&self, orphans: Vec<Arc<Self>>) {
        for orphan in orphans {
            self.children.lock().push(orphan.clone());
            if let (Some(cell), Some(supervisor)) = (orphan.cell.get(), self.cell.get()) {
                cell.link(supervisor.clone());
            }
        }
    }

    pub(super) fn failure(&self) -> Option<&String> {
        self.failure.get()
    }

    /// Stops, in [`STOP_ORDER`], every actor beneath this one but its own children in `spared` roles.
    pub(crate) async fn stop_beneath(&self, reason: &Reason, spared: &[Role]) {
        let doomed = || self.children().into_iter().filter(|child| !spared.contains(&child.role));
        doomed().for_each(|child| child.condemn(reason));
        self.authority.cancel();
        let mut roles = STOP_ORDER.into_iter();
        loop {
            let live: Vec<_> = doomed().flat_map(Self::subtree).filter(|node| !node.is_done()).collect();
            let Some(role) = roles.find(|role| live.iter().any(|node| node.role == *role)) else { return };
            let due = live.into_iter().filter(|node| node.role == role);
            join_all(due.map(|node| async move {
                node.stop(reason.clone());
                if timeout(role.spec().shutdown, node.done()).await.is_err() {
                    tracing::error!("{role:?} {} did not stop in time and was killed", node.label);
                    node.cell.get().inspect(|cell| cell.kill());
                }
            }))
            .await;
        }
    }

    /// Returns once the actor's tasks have dropped all they held.
    pub(super) async fn end_tasks(&self) {
        self.tasks.close();
        let drain = self.role.spec().drain;
        if drain.is_zero() || timeout(drain, self.tasks.wait()).await.is_err() {
            self.end_tasks.cancel();
            self.tasks.wait().await;
        }
    }

    pub(super) fn mark_done(&self) {
        if self.is_done() {
            return;
        }
        self.authority.cancel();
        self.end_tasks.cancel();
        let supervisors = std::iter::successors(self.parent.upgrade(), |node| node.parent.upgrade());
        for supervisor in supervisors.filter(|node| node.reason().is_some()) {
            let mut stopped = supervisor.stopped.lock();
            if stopped.last() != Some(&self.role) {
                stopped.push(self.role);
            }
        }
        self.done.cancel();
    }

    /// The roles that stopped beneath this actor since it began to end, as it happened.
    pub(crate) fn stopped(&self) -> Vec<Role> {
        self.stopped.lock().clone()
    }

    pub(super) fn remove_child(&self, is_it: impl Fn(&Self) -> bool) -> Option<Arc<Self>> {
        self.children.lock().extract_if(.., |child| is_it(child)).next()
    }

    fn children(&self) -> Vec<Arc<Self>> {
        self.children.lock().clone()
    }

    fn subtree(self: Arc<Self>) -> Vec<Arc<Self>> {
        let beneath = self.children().into_iter().flat_map(Self::subtree);
        beneath.chain([self]).collect()
    }

    /// This actor and the live ones beneath it.
    pub fn view(&self) -> TreeView {
        let live = self.children().into_iter().filter(|child| !child.is_done());
        TreeView {
            role: self.role,
            label: self.label.clone(),
            children: live.map(|child| child.view()).collect(),
        }
    }

    /// Makes the first live actor of `role`, here or beneath, panic in its message handler.
    #[cfg(any(test, feature = "faults"))]
    pub fn inject_panic(self: &Arc<Self>, role: Role) -> bool {
        let found = self.clone().subtree().into_iter().find(|node| node.role == role && !node.is_done());
        found.is_some_and(|node| node.make_panic.get().map(|make_panic| make_panic()).is_some())
    }
}
