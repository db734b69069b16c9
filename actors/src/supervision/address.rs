//! The handles through which actors receive messages.

use std::sync::Arc;
use std::time::Duration;

use ractor::ActorRef;
use tokio::sync::{oneshot, watch};

use super::{ActorStopped, Node};

/// How long a request waits for a failed service to be restarted.
const RESTART_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) enum Envelope<M> {
    Message(M),
    #[cfg(any(test, feature = "faults"))]
    Panic,
}

/// A handle to one actor's mailbox.
pub struct Address<M> {
    actor: ActorRef<Envelope<M>>,
    node: Arc<Node>,
}

impl<M> Clone for Address<M> {
    fn clone(&self) -> Self {
        Self { actor: self.actor.clone(), node: self.node.clone() }
    }
}

impl<M: Send + 'static> Address<M> {
    pub(super) fn new(actor: ActorRef<Envelope<M>>, node: Arc<Node>) -> Self {
        Self { actor, node }
    }

    /// The actor's node in the supervisor tree.
    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    /// Sends a message without waiting.
    ///
    /// Mailboxes are unbounded. For a message that a sandbox or a client can trigger repeatedly, use [`Self::ask`].
    pub fn tell(&self, message: M) -> Result<(), ActorStopped> {
        self.actor.cast(Envelope::Message(message)).map_err(|_| ActorStopped(self.node.role()))
    }

    /// Sends the message that `message` builds around a reply channel, and waits for the reply. Fails if the actor
    /// stops or drops the channel without replying.
    pub async fn ask<R>(&self, message: impl FnOnce(oneshot::Sender<R>) -> M) -> Result<R, ActorStopped> {
        let (reply, response) = oneshot::channel();
        self.tell(message(reply))?;
        response.await.map_err(|_| ActorStopped(self.node.role()))
    }
}

/// A handle to an actor that is restarted when it fails. The handle always refers to the newest instance.
pub struct Service<M>(watch::Sender<Address<M>>);

impl<M> Clone for Service<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M: Send + 'static> Service<M> {
    /// A service whose first instance is at `first`.
    pub fn new(first: Address<M>) -> Self {
        Self(watch::Sender::new(first))
    }

    /// Points every clone of this handle at a restarted instance.
    pub fn replace(&self, restarted: Address<M>) {
        self.0.send_replace(restarted);
    }

    /// The address of the newest instance, which may have failed already.
    pub fn current(&self) -> Address<M> {
        self.0.borrow().clone()
    }

    /// Like [`Address::ask`]. If the actor fails before it replies, the request is sent once more to the restarted
    /// actor, so the request must be safe to repeat.
    pub async fn ask<R>(&self, message: impl Fn(oneshot::Sender<R>) -> M) -> Result<R, ActorStopped> {
        let mut restarts = self.0.subscribe();
        match self.current().ask(&message).await {
            Err(_) if tokio::time::timeout(RESTART_TIMEOUT, restarts.changed()).await.is_ok() => {
                self.current().ask(message).await
            }
            response => response,
        }
    }
}
