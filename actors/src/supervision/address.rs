//! How actors are reached.

use std::sync::Arc;
use std::time::Duration;

use ractor::ActorRef;
use tokio::sync::{oneshot, watch};

use super::Node;

/// How long a request waits for a failed service to be restarted.
const RESTART_WAIT: Duration = Duration::from_secs(2);

pub(super) enum Mail<M> {
    Message(M),
    #[cfg(any(test, feature = "faults"))]
    Panic,
}

/// The actor stopped before it answered.
#[derive(Debug, thiserror::Error)]
#[error("the daemon's {0:?} has stopped")]
pub struct Gone(super::Role);

impl From<Gone> for std::io::Error {
    fn from(gone: Gone) -> Self {
        Self::other(gone)
    }
}

/// One actor's mailbox.
pub struct Address<M> {
    actor: ActorRef<Mail<M>>,
    node: Arc<Node>,
}

impl<M> Clone for Address<M> {
    fn clone(&self) -> Self {
        Self { actor: self.actor.clone(), node: self.node.clone() }
    }
}

impl<M: Send + 'static> Address<M> {
    pub(super) fn new(actor: ActorRef<Mail<M>>, node: Arc<Node>) -> Self {
        Self { actor, node }
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    /// Sends without waiting. Mailboxes are unbounded, so whatever a sandbox can repeat also waits for an answer from the same actor.
    pub fn tell(&self, message: M) -> Result<(), Gone> {
        self.actor.cast(Mail::Message(message)).map_err(|_| Gone(self.node.role()))
    }

    /// Sends, and waits for the answer.
    pub async fn ask<R>(&self, message: impl FnOnce(oneshot::Sender<R>) -> M) -> Result<R, Gone> {
        let (reply, answer) = oneshot::channel();
        self.tell(message(reply))?;
        answer.await.map_err(|_| Gone(self.node.role()))
    }
}

/// The mailbox of an actor that is restarted when it fails.
pub struct Service<M>(watch::Sender<Address<M>>);

impl<M> Clone for Service<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M: Send + 'static> Service<M> {
    pub fn new(first: Address<M>) -> Self {
        Self(watch::Sender::new(first))
    }

    pub fn replace(&self, restarted: Address<M>) {
        self.0.send_replace(restarted);
    }

    pub fn current(&self) -> Address<M> {
        self.0.borrow().clone()
    }

    /// Asks; and if the actor fails first, asks its successor.
    pub async fn ask<R>(&self, message: impl Fn(oneshot::Sender<R>) -> M) -> Result<R, Gone> {
        let mut restarts = self.0.subscribe();
        match self.current().ask(&message).await {
            Err(_) if tokio::time::timeout(RESTART_WAIT, restarts.changed()).await.is_ok() => {
                self.current().ask(message).await
            }
            answer => answer,
        }
    }
}
