//! Serves a client of a route: the proxy is the server to it, and makes each allowed request itself.

mod pool;
mod request;
mod websocket;

use std::convert::Infallible;
use std::io::{self, Cursor};
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{ALT_SVC, CONNECTION, HeaderValue, UPGRADE};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

pub use self::pool::Pools;
use self::pool::Spawner;
use super::failure::{Body, Failure, respond};
use super::forward::remove_hop_by_hop;
use super::redacted::redact_response;
use super::{Proxy, REQUEST_TIME, within};
use crate::tls::HTTP_2;
use crate::{Decision, Host, Network, Owner, Redactor, Refusal, Route, Target, Verdict, Via};

/// Requests on a route carry cookies and tokens, so they get more room than one for a tunnel.
const MAX_HEADER_BYTES: usize = 64 << 10;
/// On one HTTP/2 connection.
const MAX_STREAMS: u32 = 100;

impl<N: Network, O: Owner> Proxy<N, O> {
    pub(super) async fn serve_route(
        self: &Arc<Self>,
        client: TcpStream,
        early: Bytes,
        target: Target,
        route: Route,
    ) -> io::Result<()> {
        let (reader, writer) = client.into_split();
        let client = tokio::io::join(Cursor::new(early).chain(reader), writer);
        if route.is_plain {
            return self.serve_requests(client, false, target, route).await;
        }
        match within(Instant::now() + REQUEST_TIME, self.handshake(client, &route.host)).await {
            Ok(Some(client)) => {
                let is_http2 = client.get_ref().1.alpn_protocol() == Some(HTTP_2);
                self.serve_requests(client, is_http2, target, route).await
            }
            failed => {
                let refusal = if failed.is_ok() { Refusal::OtherHost } else { Refusal::Handshake };
                Err(io::Error::other(self.refuse(Some(&target), Via::Route, refusal).await))
            }
        }
    }

    /// `None` if the client asks for another host.
    async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        client: S,
        host: &Host,
    ) -> io::Result<Option<TlsStream<S>>> {
        let config =
            self.identities.server(host).ok_or_else(|| io::Error::other("the route has no certificate"))?;
        let started = LazyConfigAcceptor::new(Acceptor::default(), client).await?;
        if started
            .client_hello()
            .server_name()
            .is_some_and(|name| !name.parse().is_ok_and(|named| host.is_same(&named)))
        {
            return Ok(None);
        }
        started.into_stream(config).await.map(Some)
    }

    async fn serve_requests(
        self: &Arc<Self>,
        client: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        is_http2: bool,
        target: Target,
        route: Route,
    ) -> io::Result<()> {
        let shared = Arc::new((self.clone(), target.clone(), route.clone()));
        let service = service_fn(move |request| {
            let shared = shared.clone();
            async move {
                let (proxy, target, route) = &*shared;
                let is_head = request.method() == Method::HEAD;
                let answer = proxy.exchange(request, target, route).await;
                let answer = answer.unwrap_or_else(|failure| respond(&failure, Some(target), None));
                // On HTTP/2, hyper would send a body even then.
                Ok::<_, Infallible>(answer.map(|body| if is_head { Body::default() } else { body }))
            }
        });
        let serving = async {
            if is_http2 {
                let mut builder = http2::Builder::new(Spawner(Arc::downgrade(self)));
                builder
                    .max_concurrent_streams(MAX_STREAMS)
                    .max_header_list_size(MAX_HEADER_BYTES as u32)
                    .auto_date_header(false);
                builder.serve_connection(TokioIo::new(client), service).await
            } else {
                // No limit on the wait for a request: clients keep idle connections, and do not expect them to be cut.
                let mut builder = http1::Builder::new();
                builder.max_buf_size(MAX_HEADER_BYTES).preserve_header_case(true).auto_date_header(false);
                builder.serve_connection(TokioIo::new(client), service).with_upgrades().await
            }
        };
        tokio::select! {
            served = serving => served.map_err(io::Error::other),
            () = self.route_changed(&target, &route) => Ok(()),
        }
    }

    /// Returns once `target` is refused, or has another route than `route`.
    async fn route_changed(&self, target: &Target, route: &Route) {
        self.rules
            .until(|rules| rules.way_in_mode(target).is_err() || rules.route_for(target) != Some(route))
            .await;
    }

    /// Judges one request, and if it is allowed, makes it with the route's credentials.
    pub(super) async fn exchange(
        self: &Arc<Self>,
        mut request: Request<Incoming>,
        target: &Target,
        route: &Route,
    ) -> Result<Response<Body>, Failure> {
        let described = Some((request.method().to_string(), request.uri().path().to_owned()));
        let client = request::is_websocket(&request).then(|| hyper::upgrade::on(&mut request));
        let prepared = self.prepare(&mut request, target, route).await;
        let (verdict, described) = match &prepared {
            Ok((secrets, _)) => (
                Verdict::Forward(secrets.clone()),
                Some((request.method().to_string(), request.uri().path().to_owned())),
            ),
            Err(refusal) => (Verdict::Deny(refusal.clone()), described),
        };
        self.record(Decision { request: described, ..Decision::new(Some(target), Via::Route, verdict) })
            .await?;
        let (_, slot) = prepared.map_err(Failure::Refused)?;
        let mut redactor = self.owner.redactor().map_err(Failure::Unreachable)?;

        let pools = self.pools.get_or_init(|| Pools::new(self));
        let mut answer = pools.send(request, client.is_some()).await.map_err(|failure| match failure {
            // The text may quote what the server sent.
            Failure::Unreachable(error) => Failure::Unreachable(io::Error::other(String::from_utf8_lossy(
                &redactor.redact(error.to_string().as_bytes(), true),
            ))),
            other => other,
        })?;
        let server =
            (answer.status() == StatusCode::SWITCHING_PROTOCOLS).then(|| hyper::upgrade::on(&mut answer));
        let is_websocket = websocket::is_accepted(answer.headers());
        remove_hop_by_hop(answer.headers_mut());
        // It would send the client to an address or a protocol that the proxy does not serve.
        answer.headers_mut().remove(ALT_SVC);
        let mut slot = Some(slot);
        match (client, server) {
            (Some(client), Some(server)) if is_websocket => {
                let headers = answer.headers_mut();
                headers.extend([
                    (CONNECTION, HeaderValue::from_static("Upgrade")),
                    (UPGRADE, HeaderValue::from_static("websocket")),
                ]);
                let (proxy, target, route, redactor, slot) =
                    (self.clone(), target.clone(), route.clone(), redactor.clone(), slot.take());
                self.owner.spawn(async move {
                    tokio::select! {
                        // Both sides see that it closed.
                        _ = websocket::relay(client, server, redactor) => drop(slot),
                        () = proxy.route_changed(&target, &route) => {}
                    }
                });
            }
            (_, Some(_)) => {
                return Err(Failure::Unreachable(io::Error::other(
                    "it switched to a protocol or an extension that was not asked for",
                )));
            }
            (_, None) => {}
        }
        // The request counts until its body is dropped.
        let holding_slot = move |error| {
            let _ = &slot;
            io::Error::other(error)
        };
        redact_response(answer.map(|body| body.map_err(holding_slot).boxed_unsync()), redactor)
            .map_err(Failure::Unreachable)
    }

    /// Makes `request` the one for the server, and names the secrets that it now holds.
    async fn prepare(
        &self,
        request: &mut Request<Incoming>,
        target: &Target,
        route: &Route,
    ) -> Result<(Vec<String>, OwnedSemaphorePermit), Refusal> {
        request::rewrite(request, target, route)?;
        let slot = self.requests.clone().try_acquire_owned().map_err(|_| Refusal::TooManyTunnels)?;
        let mut used = Vec::new();
        for credential in &route.credentials {
            if !credential.places(request.headers()).is_empty() {
                let value = self.owner.secret(credential.secret()).await.map_err(Refusal::Credential)?;
                credential.apply(&value, request.headers_mut()).map_err(Refusal::Credential)?;
                used.push(credential.secret().to_owned());
            }
        }
        Ok((used, slot))
    }
}
