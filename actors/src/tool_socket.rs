//! The actor that owns the socket inside a session. Every client is the agent, so each is bounded in
//! number, size and time before the session hears of it.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use airlock_sandbox::wire::Inbox;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::session::SessionMessage;
use crate::supervision::{Address, Fault, Node, Role, Worker};
use crate::tool_protocol::{MAX_REQUEST, ToolReply, ToolRequest};
use crate::{Channel, Outcome, channel, status};

/// Clients whose request is still being read. Further ones wait in the kernel's backlog.
const MAX_UNREAD: usize = 16;
const REQUEST_TIME: Duration = Duration::from_secs(10);

pub struct ToolSocket;

impl Worker for ToolSocket {
    type Message = ();
    const ROLE: Role = Role::ToolSocket;
}

impl ToolSocket {
    pub fn new(node: &Arc<Node>, socket: OwnedFd, session: Address<SessionMessage>) -> Result<Self, Fault> {
        let (listener, owner) = (channel::listener(socket)?, node.clone());
        let unread = Arc::new(Semaphore::new(MAX_UNREAD));
        node.spawn(async move {
            loop {
                let slot = unread.clone().acquire_owned().await?;
                let client = Channel::new(channel::accept(&listener).await?, Inbox::untrusted(MAX_REQUEST));
                let session = session.clone();
                owner.spawn(async move {
                    // A client that stalls or leaves concerns nobody else.
                    drop((timeout(REQUEST_TIME, serve(client, &session)).await, slot));
                    Ok(())
                });
            }
        });
        Ok(Self)
    }
}

async fn serve(mut client: Channel, session: &Address<SessionMessage>) -> std::io::Result<()> {
    let reply = match client.receiver.receive().await {
        Ok((ToolRequest::Exec(call), _)) => {
            return Ok(session.ask(|taken| SessionMessage::Exec(call, client, taken)).await?);
        }
        Ok((ToolRequest::List, _)) => ToolReply::Tools(session.ask(SessionMessage::ListTools).await?),
        Err(error) => {
            ToolReply::Ended(Outcome::saying(status::REFUSED, format!("the request was refused: {error}")))
        }
    };
    client.sender.send(&reply, &[]).await
}
