//! One sandbox's connections to the servers of its routes. Each is made by the same decision as a tunnel.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::rt::Executor;
use hyper::{Request, Response, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use crate::egress::Wire;
use crate::server::decide::Upstream;
use crate::server::failure::Failure;
use crate::server::{DIAL_TIME, Proxy, within};
use crate::tls::{HTTP_1, HTTP_2};
use crate::{Network, Owner, Refusal, Target, Via};

const IDLE_TIME: Duration = Duration::from_secs(60);
/// Idle connections count as tunnels.
const MOST_IDLE: usize = 16;

pub struct Pools<N, O> {
    requests: Client<Connector<N, O>, Incoming>,
    /// These need HTTP/1.1.
    websockets: Client<Connector<N, O>, Incoming>,
}

impl<N: Network, O: Owner> Pools<N, O> {
    pub fn new(proxy: &Arc<Proxy<N, O>>) -> Self {
        let client = |protocols, most_idle| {
            Client::builder(Spawner(Arc::downgrade(proxy)))
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(IDLE_TIME)
                .pool_max_idle_per_host(most_idle)
                .http1_title_case_headers(true)
                .build(Connector { proxy: Arc::downgrade(proxy), protocols })
        };
        Self { requests: client(&[HTTP_2, HTTP_1], MOST_IDLE), websockets: client(&[HTTP_1], 0) }
    }

    pub async fn send(
        &self,
        request: Request<Incoming>,
        is_websocket: bool,
    ) -> Result<Response<Incoming>, Failure> {
        if is_websocket { &self.websockets } else { &self.requests }
            .request(request)
            .await
            .map_err(Failure::of)
    }
}

/// Has the owner run hyper's tasks, so that they end with the sandbox's authority.
pub struct Spawner<N, O>(pub Weak<Proxy<N, O>>);

impl<N, O> Clone for Spawner<N, O> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<N, O: Owner, F: Future<Output = ()> + Send + 'static> Executor<F> for Spawner<N, O> {
    fn execute(&self, work: F) {
        if let Some(proxy) = self.0.upgrade() {
            proxy.owner.spawn(work);
        }
    }
}

struct Connector<N, O> {
    proxy: Weak<Proxy<N, O>>,
    protocols: &'static [&'static [u8]],
}

impl<N, O> Clone for Connector<N, O> {
    fn clone(&self) -> Self {
        Self { proxy: self.proxy.clone(), protocols: self.protocols }
    }
}

impl<N: Network, O: Owner> tower_service::Service<Uri> for Connector<N, O> {
    type Response = TokioIo<Pooled>;
    type Error = Failure;
    type Future = BoxFuture<'static, Result<Self::Response, Failure>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let Self { proxy, protocols } = self.clone();
        Box::pin(async move {
            let is_plain = uri.scheme_str() == Some("http");
            let target = uri.authority().and_then(|authority| {
                Target::of_authority(authority.as_str(), if is_plain { 80 } else { 443 }).ok()
            });
            let (proxy, target) = proxy.upgrade().zip(target).ok_or(Failure::Refused(Refusal::Malformed))?;
            let Upstream { wire, permit } = proxy.connect(&target, Via::Route).await?;
            let stream = if is_plain {
                Either::Left(wire)
            } else {
                let secured =
                    within(Instant::now() + DIAL_TIME, proxy.secure(wire, &target.host, protocols)).await;
                Either::Right(secured.map_err(Failure::Unreachable)?)
            };
            let rules = proxy.rules.clone();
            Ok(TokioIo::new(Pooled {
                stream,
                withdrawn: Some(Box::pin(async move { permit.withdrawn(&rules).await })),
            }))
        })
    }
}

/// A connection that fails once the rules would not make it.
struct Pooled {
    stream: Either<Wire, TlsStream<Wire>>,
    /// `None` once that has happened.
    withdrawn: Option<BoxFuture<'static, ()>>,
}

impl Pooled {
    fn stream(
        &mut self,
        context: &mut Context<'_>,
    ) -> io::Result<Pin<&mut (impl AsyncRead + AsyncWrite + use<>)>> {
        self.withdrawn.take_if(|withdrawn| withdrawn.as_mut().poll(context).is_ready());
        self.withdrawn
            .as_ref()
            .map(|_| Pin::new(&mut self.stream))
            .ok_or_else(|| io::Error::other("the connection is no longer allowed"))
    }
}

impl Connection for Pooled {
    fn connected(&self) -> Connected {
        match &self.stream {
            Either::Right(tls) if tls.get_ref().1.alpn_protocol() == Some(HTTP_2) => {
                Connected::new().negotiated_h2()
            }
            _ => Connected::new(),
        }
    }
}

impl AsyncRead for Pooled {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.stream(context)?.poll_read(context, buffer) {
            // Many servers end an answer that has no length by closing, without TLS's last word. HTTP notices any other cut.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            other => other,
        }
    }
}

impl AsyncWrite for Pooled {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream(context)?.poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream(context)?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream(context)?.poll_shutdown(context)
    }
}
