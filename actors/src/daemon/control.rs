//! The actors that own the control socket and its connections. The protocol is defined in another crate.

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use airlock_base::framing::{self, FrameReader};
use futures_util::future::BoxFuture;

use crate::async_io::{Channel, channel};
use crate::supervision::{self, ActorError, Address, Node, Role, Worker};

/// Serves one client. The future completes when the connection can be closed.
pub type ClientHandler = Arc<dyn Fn(Channel) -> BoxFuture<'static, io::Result<()>> + Send + Sync>;

pub struct ControlListener {
    pub socket: Arc<UnixListener>,
    pub handler: ClientHandler,
}

impl Worker for ControlListener {
    type Message = ();
    const ROLE: Role = Role::ControlListener;

    async fn begin(&mut self, this: &Address<()>) -> Result<(), ActorError> {
        let listener = channel::listener(self.socket.try_clone()?)?;
        let accepting = accept_clients(this.node().clone(), listener, self.handler.clone());
        // A daemon that is stopping accepts no new client. Such a client then starts the next daemon.
        let authority = this.node().authority().clone();
        this.node().spawn(async move { authority.run_until_cancelled(accepting).await.unwrap_or(Ok(())) });
        Ok(())
    }
}

struct Connection;

impl Worker for Connection {
    type Message = ();
    const ROLE: Role = Role::Connection;
}

async fn accept_clients(
    node: Arc<Node>,
    listener: tokio::net::UnixListener,
    handler: ClientHandler,
) -> Result<(), ActorError> {
    loop {
        let stream = channel::accept(&listener).await?;
        // Check the peer's user, because the socket's mode does not apply to root and may have been changed.
        let user = rustix::process::geteuid().as_raw();
        let Some(peer) = stream.peer_cred().ok().filter(|peer| peer.uid() == user) else { continue };
        let serving = handler(Channel::new(stream, FrameReader::default()));
        let label = peer.pid().map(|pid| format!("pid {pid}")).unwrap_or_default();
        let build = |connection: &Arc<Node>| {
            connection.spawn_main(ignore_disconnect(serving));
            Ok(Connection)
        };
        supervision::start(&node, label, build).await?;
    }
}

async fn ignore_disconnect(serving: BoxFuture<'static, io::Result<()>>) -> Result<(), ActorError> {
    match serving.await {
        Err(error) if !framing::is_closed(&error) => Err(error.into()),
        _ => Ok(()),
    }
}
