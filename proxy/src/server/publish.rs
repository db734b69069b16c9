//! Carries connections from the host's loopback to a server inside.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::{DIAL_TIME, MAX_TUNNELS, Proxy, reset, within};
use crate::keep_alive::keep_alive;
use crate::{Decision, Host, LOOPBACK, Network, Owner, Target, Verdict, Via};

impl<N: Network, O: Owner> Proxy<N, O> {
    /// Serves `listener`, which is the host's, until the rules no longer lead its port to `inside`.
    pub async fn publish(self: Arc<Self>, listener: TcpListener, inside: u16) -> io::Result<()> {
        let outside = listener.local_addr()?.port();
        // Other users of the machine can connect too, and must not use up the sandbox's own connections.
        let slots = Arc::new(Semaphore::new(MAX_TUNNELS));
        let serve = move |proxy: Arc<Self>, mut client| async move {
            tokio::select! {
                served = proxy.lead_inside(&mut client, inside) => served.or_else(|_| reset(&client)),
                () = proxy.unpublished(outside, inside) => Ok(()),
            }
        };
        tokio::select! {
            failed = self.serve_each(&listener, &slots, serve) => failed,
            () = self.unpublished(outside, inside) => Ok(()),
        }
    }

    async fn unpublished(&self, outside: u16, inside: u16) {
        self.rules.until(|rules| rules.published.get(&outside) != Some(&inside)).await;
    }

    async fn lead_inside(&self, client: &mut TcpStream, port: u16) -> io::Result<()> {
        let target = Target { host: Host::Name("localhost".to_owned()), port };
        self.owner
            .record(Decision::new(Some(&target), Via::Published, Verdict::Allow(LOOPBACK.into())))
            .await?;
        let dial = async |address: IpAddr| {
            let socket =
                TcpSocket::from_std_stream(self.owner.socket_inside(address.is_ipv6()).await?.into());
            within(Instant::now() + DIAL_TIME, socket.connect((address, port).into())).await
        };
        // A server that is told to listen on `localhost` takes either.
        let mut server = match dial(LOOPBACK[0]).await {
            Ok(server) => server,
            Err(_) => dial(LOOPBACK[1]).await?,
        };
        keep_alive(&server)?;
        self.pipes.tunnel(client, &mut server).await
    }
}
