//! The proxy's own port, which serves both HTTP and SOCKS5.

use std::io;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

use super::{http, socks};
use crate::egress::NetworkIo;
use crate::server::auth::ProxyAuth;
use crate::server::owner::Owner;
use crate::server::proxy::Proxy;
use crate::server::timeouts::{REQUEST_TIMEOUT, with_deadline};

impl<N: NetworkIo, O: Owner> Proxy<N, O> {
    /// Serves HTTP and SOCKS5 clients on `listener`. If programs outside the sandbox can reach the listener, pass
    /// `auth`, which every client must then present.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, auth: Option<ProxyAuth>) -> io::Result<()> {
        let serve_client = |proxy: Arc<Self>, client| proxy.serve_proxy_client(client, auth.clone());
        self.accept_loop(&listener, &self.client_slots, serve_client).await
    }

    /// Detects the client's protocol from its first byte.
    pub(in crate::server) async fn serve_proxy_client(
        self: Arc<Self>,
        client: TcpStream,
        auth: Option<ProxyAuth>,
    ) -> io::Result<()> {
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        let mut first_byte = [0];
        with_deadline(deadline, client.peek(&mut first_byte)).await?;
        if first_byte == [socks::VERSION] {
            socks::serve_client(&self, client, auth.as_ref(), deadline).await
        } else {
            http::serve_client(&self, client, auth.as_ref()).await
        }
    }
}
