//! The settings for outbound connections, and the connections that Airlock opens for its own use.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::network::{SystemNetwork, dial_any};
use super::stream::{OutboundStream, set_tcp_options};
use super::upstream_proxy::UpstreamProxy;
use super::upstream_tunnel::open_tunnel;
use crate::hosts::{Host, Target};
use crate::tls::{Roots, server_name};

/// The settings for outbound connections. They are fixed when a sandbox starts.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Egress {
    /// The proxy to connect through, if any.
    pub upstream: Option<UpstreamProxy>,
    /// The roots against which servers are verified.
    pub roots: Roots,
}

impl Egress {
    /// Connects to `target` for Airlock's own use, through the upstream proxy if one applies. No host rule is checked.
    pub async fn connect(&self, target: &Target) -> io::Result<OutboundStream> {
        let Some(proxy) = self.upstream_for(target) else {
            return dial(target).await.map(Either::Left);
        };
        let tcp = dial(&proxy.address).await?;
        let mut stream = if proxy.needs_tls() {
            Either::Right(Box::new(self.start_tls(tcp, &proxy.address.host).await?))
        } else {
            Either::Left(tcp)
        };
        open_tunnel(proxy, &mut stream, target).await?;
        Ok(stream)
    }

    /// Runs a TLS handshake on `stream`, and verifies that the peer is `host`.
    pub async fn start_tls<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
        host: &Host,
    ) -> io::Result<TlsStream<S>> {
        let name = server_name(host)?;
        let config = self.roots.client_config().await?;
        TlsConnector::from(Arc::new(config)).connect(name, stream).await
    }

    /// The upstream proxy, unless there is none or `target` bypasses it.
    pub(crate) fn upstream_for(&self, target: &Target) -> Option<&UpstreamProxy> {
        self.upstream.as_ref().filter(|proxy| proxy.applies_to(target))
    }
}

async fn dial(Target { host, port }: &Target) -> io::Result<TcpStream> {
    let addresses: Vec<_> = match host {
        Host::Name(name) => lookup_host((name.as_str(), *port)).await?.map(|address| address.ip()).collect(),
        Host::Address(address) => vec![*address],
    };
    let (stream, _) = dial_any(&SystemNetwork, &addresses, *port).await?;
    set_tcp_options(&stream)?;
    Ok(stream)
}
