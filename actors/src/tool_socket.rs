//! The actor that owns the socket inside a session. Every client is the agent, so each is bounded in
//! number, size and time before the session hears of it.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use airlock_base::framing::FrameReader;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::session::SessionMessage;
use crate::supervision::{Address, Fault, Node, Role, Worker};
use crate::tool_protocol::{MAX_REQUEST, ToolReply, ToolRequest};
use crate::{Channel, Outcome, channel, status};

/// Clients whose request is being read, or waits in the session's mailbox. Further ones wait in the
/// kernel's backlog.
const MAX_PENDING: usize = 16;
/// How long a client may take to send its request, and to read the reply.
const CLIENT_TIME: Duration = Duration::from_secs(10);

pub struct ToolSocket;

impl Worker for ToolSocket {
    type Message = ();
    const ROLE: Role = Role::ToolSocket;
}

impl ToolSocket {
    pub fn new(node: &Arc<Node>, socket: OwnedFd, session: Address<SessionMessage>) -> Result<Self, Fault> {
        let (listener, owner) = (channel::listener(socket)?, node.clone());
        let pending = Arc::new(Semaphore::new(MAX_PENDING));
        node.spawn(async move {
            loop {
                let slot = pending.clone().acquire_owned().await?;
                let client =
                    Channel::new(channel::accept(&listener).await?, FrameReader::untrusted(MAX_REQUEST));
                let session = session.clone();
                owner.spawn(async move {
                    // A client that stalls or leaves concerns nobody else.
                    drop((serve(client, &session).await, slot));
                    Ok(())
                });
            }
        });
        Ok(Self)
    }
}

/// The wait for the session has no time limit: giving up would free the slot, and leave the message queued.
async fn serve(mut client: Channel, session: &Address<SessionMessage>) -> std::io::Result<()> {
    let reply = match timeout(CLIENT_TIME, client.receiver.receive()).await? {
        Ok((ToolRequest::Exec(call), _)) => {
            return Ok(session.ask(|taken| SessionMessage::Exec(call, client, taken)).await?);
        }
        Ok((ToolRequest::List, _)) => ToolReply::Tools(session.ask(SessionMessage::ListTools).await?),
        Err(error) => {
            ToolReply::Ended(Outcome::saying(status::REFUSED, format!("the request was refused: {error}")))
        }
    };
    timeout(CLIENT_TIME, client.sender.send(&reply, &[])).await?
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixListener, UnixStream};

    use airlock_base::framing;
    use tokio::sync::mpsc;
    use tokio::time::sleep;

    use super::*;
    use crate::audit::tests::audit_in;
    use crate::supervision;

    struct Registry;

    impl Worker for Registry {
        type Message = ();
        const ROLE: Role = Role::SessionRegistry;
    }

    /// Leaves its messages unanswered, in a queue that the test holds.
    struct BusySession(mpsc::UnboundedSender<SessionMessage>);

    impl Worker for BusySession {
        type Message = SessionMessage;
        const ROLE: Role = Role::Session;

        async fn handle(
            &mut self,
            _: &Address<SessionMessage>,
            message: SessionMessage,
        ) -> Result<(), Fault> {
            assert!(self.0.send(message).is_ok());
            Ok(())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slot_is_held_until_the_session_answers_or_the_client_stalls() {
        let dir = tempfile::tempdir().unwrap();
        let ((_audit, root), path) = (audit_in(dir.path()).await, dir.path().join("socket"));
        let (sender, mut queue) = mpsc::unbounded_channel();
        let registry = supervision::start(root.node(), "", |_| Ok(Registry)).await.unwrap();
        let session = supervision::start(registry.node(), "", |_| Ok(BusySession(sender))).await.unwrap();
        let listener = UnixListener::bind(&path).unwrap();
        let connect = |count| Vec::from_iter((0..count).map(|_| UnixStream::connect(&path).unwrap()));
        let (_silent, clients) = (connect(MAX_PENDING), connect(3 * MAX_PENDING));
        clients.iter().for_each(|client| framing::send(client, &ToolRequest::List, &[]).unwrap());
        let build = |node: &Arc<Node>| ToolSocket::new(node, listener.into(), session.clone());
        supervision::start(session.node(), "", build).await.unwrap();
        for _ in 0..2 {
            for _ in 0..10 {
                sleep(CLIENT_TIME).await;
            }
            assert_eq!(queue.len(), MAX_PENDING);
            while queue.try_recv().is_ok() {}
        }
    }
}
