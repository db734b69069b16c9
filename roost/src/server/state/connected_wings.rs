//! The wings whose uplinks are connected, and the channels that they have been asked to open.
//!
//! An uplink keeps one WebSocket for the roost's messages, and opens another WebSocket for each channel, so that a slow
//! channel delays no other channel. A wing is identified here by the id of its token.

use std::collections::HashMap;
use std::time::Duration;

use airlock_remote::channel::Transport;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::limits::ChannelLimiter;
use crate::wire::{IncomingChannel, UplinkMessage};

const OPEN_CHANNEL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_QUEUED_MESSAGES: usize = 256;
const MAX_CHANNELS: usize = 16_384;
const MAX_CHANNELS_PER_USER: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum WingUnavailable {
    #[error("that wing is offline; on its machine, `airlock wing status` says why")]
    Offline,
    #[error("that wing is busy; try again")]
    QueueFull,
    #[error("that wing does not answer; try again")]
    Timeout,
}

/// A ticket is valid only for the wing that it was sent to.
#[derive(PartialEq, Eq, Hash)]
struct TicketKey {
    wing_id: String,
    ticket: String,
}

pub struct ConnectedWings {
    /// The queue of messages for each wing. Messages are boxed to keep the queue of an idle wing small.
    queues: Mutex<HashMap<String, mpsc::Sender<Box<UplinkMessage>>>>,
    /// The requests that are waiting for an uplink to open a channel's WebSocket.
    pending_channels: Mutex<HashMap<TicketKey, oneshot::Sender<Transport>>>,
    pub channel_limiter: ChannelLimiter,
}

impl ConnectedWings {
    pub fn new() -> Self {
        Self {
            queues: Mutex::default(),
            pending_channels: Mutex::default(),
            channel_limiter: ChannelLimiter::new(MAX_CHANNELS_PER_USER, MAX_CHANNELS),
        }
    }

    pub fn count(&self) -> usize {
        self.queues.lock().len()
    }

    pub fn is_online(&self, wing_id: &str) -> bool {
        self.queues.lock().contains_key(wing_id)
    }

    /// Marks the wing as online, and returns its queue of messages. This closes the queue of an earlier connection.
    pub fn register(&self, wing_id: &str) -> mpsc::Receiver<Box<UplinkMessage>> {
        let (sender, queue) = mpsc::channel(MAX_QUEUED_MESSAGES);
        self.queues.lock().insert(wing_id.to_owned(), sender);
        queue
    }

    /// Marks the wing as offline, unless a newer connection has registered since `queue` was returned.
    pub fn unregister(&self, wing_id: &str, queue: mpsc::Receiver<Box<UplinkMessage>>) {
        drop(queue);
        let mut queues = self.queues.lock();
        if queues.get(wing_id).is_some_and(mpsc::Sender::is_closed) {
            queues.remove(wing_id);
        }
    }

    /// Queues a message for the wing's uplink, without waiting.
    pub fn send(&self, wing_id: &str, message: UplinkMessage) -> Result<(), WingUnavailable> {
        let queues = self.queues.lock();
        let queue = queues.get(wing_id).ok_or(WingUnavailable::Offline)?;
        queue.try_send(Box::new(message)).map_err(|_| WingUnavailable::QueueFull)
    }

    /// Asks the wing's uplink to open a WebSocket for a channel, and waits for that WebSocket.
    pub async fn open_channel(
        &self,
        wing_id: &str,
        request: IncomingChannel,
    ) -> Result<Transport, WingUnavailable> {
        let (sender, receiver) = oneshot::channel();
        {
            let mut pending = self.pending_channels.lock();
            pending.retain(|_, sender| !sender.is_closed());
            pending.insert(TicketKey { wing_id: wing_id.to_owned(), ticket: request.ticket.clone() }, sender);
        }
        self.send(wing_id, UplinkMessage::OpenChannel(request))?;
        match tokio::time::timeout(OPEN_CHANNEL_TIMEOUT, receiver).await {
            Ok(Ok(connection)) => Ok(connection),
            _ => Err(WingUnavailable::Timeout),
        }
    }

    /// Uses up a ticket. Returns the sender that completes the matching call of [`Self::open_channel`].
    pub fn redeem_ticket(&self, wing_id: String, ticket: String) -> Option<oneshot::Sender<Transport>> {
        self.pending_channels.lock().remove(&TicketKey { wing_id, ticket })
    }
}
