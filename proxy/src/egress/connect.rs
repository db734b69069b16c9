//! Connections that Airlock makes for itself, by the same way out as a sandbox's, but under no host rule.

use std::io;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::{Egress, SystemNetwork, Wire, dial_any};
use crate::keep_alive::keep_alive;
use crate::{Host, Target};

impl Egress {
    /// Connects to `target`, through the upstream proxy if that carries it.
    pub async fn connect(&self, target: &Target) -> io::Result<Wire> {
        let Some(proxy) = self.upstream.as_ref().filter(|proxy| proxy.carries(target)) else {
            return dial(target).await.map(Either::Left);
        };
        let stream = dial(&proxy.address).await?;
        let mut wire = if proxy.needs_tls() {
            Either::Right(Box::new(self.secure(stream, &proxy.address.host).await?))
        } else {
            Either::Left(stream)
        };
        proxy.tunnel(&mut wire, target).await.map(|()| wire)
    }

    /// Starts TLS, and verifies that the other end is `host`.
    pub async fn secure<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
        host: &Host,
    ) -> io::Result<TlsStream<S>> {
        let name = match host {
            Host::Name(name) => ServerName::try_from(name.to_string()).map_err(io::Error::other)?,
            Host::Address(address) => ServerName::from(*address),
        };
        // Loading the roots reads files.
        let roots = self.roots.clone();
        let config = tokio::task::spawn_blocking(move || roots.client_config()).await??;
        TlsConnector::from(Arc::new(config)).connect(name, stream).await
    }
}

async fn dial(Target { host, port }: &Target) -> io::Result<TcpStream> {
    let addresses: Vec<_> = match host {
        Host::Name(name) => lookup_host((&**name, *port)).await?.map(|address| address.ip()).collect(),
        Host::Address(address) => vec![*address],
    };
    let (stream, _) = dial_any(&SystemNetwork, &addresses, *port).await?;
    keep_alive(&stream).map(|()| stream)
}
