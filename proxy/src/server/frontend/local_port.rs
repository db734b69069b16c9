//! Local ports: connections from the sandbox to a port on the host's loopback.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use tokio::net::{TcpListener, TcpStream};

use crate::egress::NetworkIo;
use crate::hosts::{Host, Target};
use crate::rules::Via;
use crate::server::owner::Owner;
use crate::server::proxy::{Proxy, reset_on_close};

impl<N: NetworkIo, O: Owner> Proxy<N, O> {
    /// Forwards the clients of `listener`, which is in the sandbox, to `port` on the host's loopback. Returns when
    /// the rules no longer have that local port.
    pub async fn serve_local_port(self: Arc<Self>, listener: TcpListener, port: u16) -> io::Result<()> {
        let serve_client = |proxy: Arc<Self>, client| proxy.serve_local_port_client(client, port);
        tokio::select! {
            result = self.accept_loop(&listener, &self.client_slots, serve_client) => result,
            () = self.dialer.rules.wait_until(|rules| !rules.local_ports.contains(&port)) => Ok(()),
        }
    }

    async fn serve_local_port_client(self: Arc<Self>, client: TcpStream, port: u16) -> io::Result<()> {
        let target = Target { host: Host::localhost(), port };
        match self.dialer.open(&target, Via::LocalPort).await {
            Ok(destination) => self.serve_destination(client, Bytes::new(), destination).await,
            Err(_) => reset_on_close(&client),
        }
    }
}
