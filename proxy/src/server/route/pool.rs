//! One sandbox's pooled connections to the servers of its routes. Each passes the same checks as a tunnel.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::rt::Executor;
use hyper::{Request, Response, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{self, Connected};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::websocket;
use crate::egress::{NetworkIo, OutboundStream};
use crate::hosts::{HTTP_PORT, HTTPS_PORT, Target};
use crate::rules::{Refusal, Via};
use crate::server::dialer::{Connection, Dialer};
use crate::server::error::ProxyError;
use crate::server::http::Body;
use crate::server::owner::Owner;
use crate::server::timeouts::{DIAL_TIMEOUT, with_deadline};
use crate::tls::{ALPN_HTTP_1, ALPN_HTTP_2};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// Kept low, because idle connections count against the sandbox's limit on tunnels.
const MAX_IDLE_PER_HOST: usize = 16;

pub struct Pools<N, O> {
    requests: Client<Connector<N, O>, Body>,
    /// A separate pool, because a WebSocket needs HTTP/1.1.
    websockets: Client<Connector<N, O>, Body>,
}

impl<N: NetworkIo, O: Owner> Clone for Pools<N, O> {
    fn clone(&self) -> Self {
        Self { requests: self.requests.clone(), websockets: self.websockets.clone() }
    }
}

impl<N: NetworkIo, O: Owner> Pools<N, O> {
    pub fn new(dialer: &Arc<Dialer<N, O>>) -> Self {
        let client = |alpn_protocols, max_idle| {
            Client::builder(OwnerExecutor(dialer.clone()))
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(IDLE_TIMEOUT)
                .pool_max_idle_per_host(max_idle)
                .http1_title_case_headers(true)
                .build(Connector { dialer: dialer.clone(), alpn_protocols })
        };
        Self {
            requests: client(&[ALPN_HTTP_2, ALPN_HTTP_1], MAX_IDLE_PER_HOST),
            websockets: client(&[ALPN_HTTP_1], 0),
        }
    }

    /// Sends `request`, whose URI must be absolute.
    pub async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, ProxyError> {
        let client = if websocket::is_requested(&request) { &self.websockets } else { &self.requests };
        client.request(request).await.map_err(|error| ProxyError::from_hyper(&error))
    }
}

/// Spawns hyper's tasks through the [`Owner`], so that they end when the sandbox loses its network access.
pub struct OwnerExecutor<N, O>(pub Arc<Dialer<N, O>>);

impl<N, O> Clone for OwnerExecutor<N, O> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<N, O: Owner, F: Future<Output = ()> + Send + 'static> Executor<F> for OwnerExecutor<N, O> {
    fn execute(&self, task: F) {
        self.0.owner.spawn(task);
    }
}

/// Opens the connections of a pool.
struct Connector<N, O> {
    dialer: Arc<Dialer<N, O>>,
    alpn_protocols: &'static [&'static [u8]],
}

impl<N, O> Clone for Connector<N, O> {
    fn clone(&self) -> Self {
        Self { dialer: self.dialer.clone(), alpn_protocols: self.alpn_protocols }
    }
}

impl<N: NetworkIo, O: Owner> Connector<N, O> {
    async fn connect(self, uri: Uri) -> Result<TokioIo<PooledStream>, ProxyError> {
        let is_plain_http = uri.scheme_str() == Some("http");
        let default_port = if is_plain_http { HTTP_PORT } else { HTTPS_PORT };
        let authority = uri.authority().ok_or(Refusal::Malformed)?;
        let target =
            Target::from_authority(authority.as_str(), default_port).map_err(|_| Refusal::Malformed)?;

        let Connection { stream, permit } = self.dialer.connect(&target, Via::Route).await?;
        let stream = if is_plain_http {
            Either::Left(stream)
        } else {
            let handshake = self.dialer.start_tls(stream, &target.host, self.alpn_protocols);
            let deadline = Instant::now() + DIAL_TIMEOUT;
            Either::Right(with_deadline(deadline, handshake).await.map_err(ProxyError::unreachable)?)
        };
        let rules = self.dialer.rules.clone();
        let revocation = Box::pin(async move { permit.revoked(&rules).await });
        Ok(TokioIo::new(PooledStream { stream, revocation: Some(revocation) }))
    }
}

impl<N: NetworkIo, O: Owner> tower_service::Service<Uri> for Connector<N, O> {
    type Response = TokioIo<PooledStream>;
    type Error = ProxyError;
    type Future = BoxFuture<'static, Result<Self::Response, ProxyError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ProxyError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().connect(uri))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the connection is no longer allowed")]
struct Revoked;

type MaybeTlsStream = Either<OutboundStream, TlsStream<OutboundStream>>;

/// A connection whose reads and writes fail once the rules stop allowing it.
struct PooledStream {
    stream: MaybeTlsStream,
    /// Completes when the rules stop allowing the connection. `None` after that.
    revocation: Option<BoxFuture<'static, ()>>,
}

impl PooledStream {
    /// Returns the inner stream unless it is revoked, and arranges for the task to wake when it is.
    fn stream_if_allowed(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut MaybeTlsStream>> {
        if let Some(revocation) = &mut self.revocation
            && revocation.as_mut().poll(context).is_pending()
        {
            return Ok(Pin::new(&mut self.stream));
        }
        self.revocation = None;
        Err(io::Error::other(Revoked))
    }
}

impl connect::Connection for PooledStream {
    fn connected(&self) -> Connected {
        match &self.stream {
            Either::Right(tls) if tls.get_ref().1.alpn_protocol() == Some(ALPN_HTTP_2) => {
                Connected::new().negotiated_h2()
            }
            _ => Connected::new(),
        }
    }
}

impl AsyncRead for PooledStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.stream_if_allowed(context)?.poll_read(context, buffer) {
            // Many servers end a response of unknown length by closing the connection without a TLS `close_notify`.
            // HTTP's own framing detects the truncation of any other response.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            other => other,
        }
    }
}

impl AsyncWrite for PooledStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream_if_allowed(context)?.poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream_if_allowed(context)?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream_if_allowed(context)?.poll_shutdown(context)
    }
}
