//! An actor's node in the supervisor tree: its cancellation tokens, its tasks, and the ordered stop of its descendants.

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

use super::error::{ActorError, failure_cause};
use super::spec::{OnFailure, STOP_ORDER};
use super::{Reason, Role};

/// One actor's node in the supervisor tree, independent of the actor's type.
pub struct Node {
    role: Role,
    label: String,
    parent: Weak<Node>,
    children: Mutex<Vec<Arc<Node>>>,
    pub(super) cell: OnceLock<ActorCell>,
    reason: OnceLock<Reason>,
    /// The cause, if this actor itself failed rather than one of its supervisors.
    failure: OnceLock<String>,
    /// The roles of the descendants that stopped while this actor was ending, in order.
    stopped_roles: Mutex<Vec<Role>>,
    /// Cancelling this token revokes the actor's authority: its right to act outside the sandbox on the sandbox's
    /// behalf. The token is a child of the supervisor's token, so that one cancellation revokes a whole subtree.
    authority: CancellationToken,
    /// Cancelled when the actor itself must stop, which cancels the method that it is running.
    stopping: CancellationToken,
    /// Cancelling this token cancels the actor's background tasks.
    end_tasks: CancellationToken,
    tasks: TaskTracker,
    /// Cancelled when the actor has stopped.
    done: CancellationToken,
    /// Values that are dropped just after `done` is cancelled.
    held_until_done: Mutex<Vec<Box<dyn Send>>>,
    #[cfg(any(test, feature = "faults"))]
    pub(super) send_panic: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

/// The live tree, as `daemon status` shows it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TreeView {
    /// The actor's role.
    pub role: Role,
    /// Distinguishes the actor from its siblings. May be empty.
    pub label: String,
    /// The actors that this actor supervises.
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
            stopped_roles: Mutex::default(),
            end_tasks: if role.holds_authority() {
                authority.child_token()
            } else {
                CancellationToken::new()
            },
            authority,
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
            done: CancellationToken::new(),
            held_until_done: Mutex::default(),
            #[cfg(any(test, feature = "faults"))]
            send_panic: OnceLock::new(),
        });
        if let Some(parent) = parent {
            parent.children.lock().push(node.clone());
        }
        node
    }

    /// The actor's role.
    pub fn role(&self) -> Role {
        self.role
    }

    /// Why the actor is ending or has ended. `None` while it runs.
    pub fn reason(&self) -> Option<&Reason> {
        self.reason.get()
    }

    /// Cancelled when this actor or any of its supervisors is revoked or begins to end.
    pub(crate) fn authority(&self) -> &CancellationToken {
        &self.authority
    }

    /// Cancelled when this actor's turn in the stop order has come.
    pub fn stopping(&self) -> &CancellationToken {
        &self.stopping
    }

    /// Completes when this actor's turn in the stop order has come.
    pub async fn stop_requested(&self) {
        self.stopping.cancelled().await;
    }

    /// Whether the actor and all its descendants have stopped.
    pub fn is_done(&self) -> bool {
        self.done.is_cancelled()
    }

    /// Completes when the actor and all its descendants have stopped.
    pub async fn done(&self) {
        self.done.cancelled().await;
    }

    /// Runs `task` in the background until it completes or the actor stops. An error or a panic in the task fails the
    /// actor.
    pub fn spawn(self: &Arc<Self>, task: impl Future<Output = Result<(), ActorError>> + Send + 'static) {
        let (node, task) = (self.clone(), Box::pin(task));
        self.tasks.spawn(async move {
            let result = node.end_tasks.run_until_cancelled(AssertUnwindSafe(task).catch_unwind()).await;
            if let Some(cause) = result.and_then(failure_cause) {
                node.fail(cause);
            }
        });
    }

    /// Revokes the subtree's authority and records why the subtree will end, without stopping any actor yet.
    pub(crate) fn begin_stop(&self, reason: &Reason) {
        self.reason.get_or_init(|| reason.clone());
        self.children().iter().for_each(|child| child.begin_stop(reason));
        self.authority.cancel();
    }

    /// Stops the actor's descendants in [`STOP_ORDER`], and then the actor. Returns at once; await [`Self::done`] for
    /// the end.
    pub fn stop(&self, reason: Reason) {
        self.begin_stop(self.reason().unwrap_or(&reason));
        self.stopping.cancel();
        if let Some(cell) = self.cell.get() {
            cell.stop(None);
        }
    }

    /// Like [`Self::spawn`], and stops the actor when the task completes.
    pub fn spawn_main(self: &Arc<Self>, task: impl Future<Output = Result<(), ActorError>> + Send + 'static) {
        let actor = self.clone();
        self.spawn(async move { task.await.map(|()| actor.stop(Reason::Finished)) });
    }

    pub(crate) fn stop_parent(&self, reason: Reason) {
        if let Some(parent) = self.parent.upgrade() {
            parent.stop(reason);
        }
    }

    /// Logs the failure, and applies the role's [`OnFailure`].
    pub(crate) fn fail(&self, cause: String) {
        tracing::error!("{:?} {} failed: {}", self.role, self.label, cause.escape_debug());
        let reason = Reason::Failed { role: self.role, cause: cause.clone() };
        self.failure.get_or_init(|| cause);
        match (self.role.spec().on_failure, self.parent.upgrade()) {
            // The supervisor ends first, so that this actor and its siblings stop in the stop order.
            (OnFailure::EndParent, Some(parent)) => parent.stop(reason),
            (OnFailure::Restart { .. }, Some(parent)) => {
                parent.adopt(std::mem::take(&mut self.children.lock()));
                self.stop(reason);
            }
            _ => self.stop(reason),
        }
    }

    /// Becomes the supervisor of the `children` of a failed child, so that they outlive its restart.
    fn adopt(&self, children: Vec<Arc<Self>>) {
        for child in children {
            self.children.lock().push(child.clone());
            if let (Some(cell), Some(supervisor)) = (child.cell.get(), self.cell.get()) {
                cell.link(supervisor.clone());
            }
        }
    }

    pub(super) fn failure(&self) -> Option<&String> {
        self.failure.get()
    }

    /// Stops this actor's descendants in [`STOP_ORDER`], except for its direct children in the `kept` roles.
    pub(crate) async fn stop_descendants(&self, reason: &Reason, kept: &[Role]) {
        let targets = || self.children().into_iter().filter(|child| !kept.contains(&child.role));
        targets().for_each(|child| child.begin_stop(reason));
        self.authority.cancel();
        let mut roles = STOP_ORDER.into_iter();
        loop {
            let live: Vec<_> = targets().flat_map(Self::subtree).filter(|node| !node.is_done()).collect();
            let Some(role) = roles.find(|role| live.iter().any(|node| node.role == *role)) else { return };
            let batch = live.into_iter().filter(|node| node.role == role);
            join_all(batch.map(|node| node.stop_or_kill(reason.clone()))).await;
        }
    }

    async fn stop_or_kill(self: Arc<Self>, reason: Reason) {
        self.stop(reason);
        if timeout(self.role.spec().stop_timeout, self.done()).await.is_err() {
            tracing::error!("{:?} {} did not stop in time and was killed", self.role, self.label);
            if let Some(cell) = self.cell.get() {
                cell.kill();
            }
        }
    }

    /// Ends the actor's tasks, and completes when they have dropped everything they held.
    pub(super) async fn end_tasks(&self) {
        self.tasks.close();
        let drain_timeout = self.role.spec().drain_timeout;
        if drain_timeout.is_zero() || timeout(drain_timeout, self.tasks.wait()).await.is_err() {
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
            let mut stopped_roles = supervisor.stopped_roles.lock();
            if stopped_roles.last() != Some(&self.role) {
                stopped_roles.push(self.role);
            }
        }
        self.done.cancel();
        self.held_until_done.lock().clear();
    }

    /// Drops `value` once the actor is done.
    pub(crate) fn hold_until_done(&self, value: impl Send + 'static) {
        let mut held = self.held_until_done.lock();
        if !self.is_done() {
            held.push(Box::new(value));
        }
    }

    /// The roles of the descendants that stopped since this actor began to end, in order.
    pub(crate) fn stopped_roles(&self) -> Vec<Role> {
        self.stopped_roles.lock().clone()
    }

    pub(super) fn remove_child(&self, predicate: impl Fn(&Self) -> bool) -> Option<Arc<Self>> {
        self.children.lock().extract_if(.., |child| predicate(child)).next()
    }

    fn children(&self) -> Vec<Arc<Self>> {
        self.children.lock().clone()
    }

    fn subtree(self: Arc<Self>) -> Vec<Arc<Self>> {
        let descendants = self.children().into_iter().flat_map(Self::subtree);
        descendants.chain([self]).collect()
    }

    /// A snapshot of this actor and its live descendants.
    pub fn view(&self) -> TreeView {
        let live = self.children().into_iter().filter(|child| !child.is_done());
        TreeView {
            role: self.role,
            label: self.label.clone(),
            children: live.map(|child| child.view()).collect(),
        }
    }

    /// Makes the first live actor of `role` in this subtree panic in its message handler. Returns whether there is one.
    #[cfg(any(test, feature = "faults"))]
    pub fn inject_panic(self: &Arc<Self>, role: Role) -> bool {
        let found = self.clone().subtree().into_iter().find(|node| node.role == role && !node.is_done());
        let Some(node) = found else { return false };
        let Some(send_panic) = node.send_panic.get() else { return false };
        send_panic();
        true
    }
}
