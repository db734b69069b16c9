//! The actors that own the control socket and its clients. What is said there is not their concern.

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use airlock_base::framing::FrameReader;
use futures_util::future::BoxFuture;

use crate::supervision::{self, Address, Fault, Role, Worker};
use crate::{Channel, Daemon, channel};

/// Serves one client to its end.
pub type Serve = Arc<dyn Fn(Daemon, Channel) -> BoxFuture<'static, io::Result<()>> + Send + Sync>;

pub struct ControlListener {
    pub socket: Arc<UnixListener>,
    pub daemon: Daemon,
    pub serve: Serve,
}

struct Connection;

impl Worker for Connection {
    type Message = ();
    const ROLE: Role = Role::Connection;
}

impl Worker for ControlListener {
    type Message = ();
    const ROLE: Role = Role::ControlListener;

    async fn begin(&mut self, me: &Address<()>) -> Result<(), Fault> {
        let listener = channel::listener(self.socket.try_clone()?)?;
        let (owner, daemon, serve) = (me.node().clone(), self.daemon.clone(), self.serve.clone());
        let accepting = async move {
            loop {
                let stream = channel::accept(&listener).await?;
                // The socket's mode keeps other users out, but not root, nor anyone if it is loosened.
                let user = rustix::process::geteuid().as_raw();
                let Some(peer) = stream.peer_cred().ok().filter(|peer| peer.uid() == user) else { continue };
                let serving = serve(daemon.clone(), Channel::new(stream, FrameReader::default()));
                let label = peer.pid().map(|pid| format!("pid {pid}")).unwrap_or_default();
                supervision::start(&owner, label, |node| {
                    node.spawn_to_end(async move {
                        Ok(serving.await.or_else(|error| {
                            if airlock_base::framing::is_closed(&error) { Ok(()) } else { Err(error) }
                        })?)
                    });
                    Ok(Connection)
                })
                .await?;
            }
        };
        // A daemon that is ending takes no new client; that one goes on to start the next daemon.
        let authority = me.node().authority().clone();
        me.node().spawn(async move { authority.run_until_cancelled(accepting).await.unwrap_or(Ok(())) });
        Ok(())
    }
}
