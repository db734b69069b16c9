//! Forwards one plain HTTP request to its server and returns the response, without buffering either body.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming, SizeHint};
use hyper::client::conn::http1;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::time::Instant;

use super::headers::{remove_hop_by_hop, with_query_of};
use super::redact::redact_response;
use super::response::Body;
use crate::egress::{NetworkIo, UpstreamError, UpstreamProxy, open_tunnel};
use crate::hosts::{HTTP_PORT, Target};
use crate::rules::Via;
use crate::server::dialer::{Connection, Dialer};
use crate::server::error::{BadResponse, ProxyError};
use crate::server::live_rules::{Approval, LiveRules};
use crate::server::owner::Owner;
use crate::server::timeouts::{DIAL_TIMEOUT, with_deadline};

/// Checks `target` against the rules, and sends `request` to it on a new connection.
pub async fn forward_request<N: NetworkIo, O: Owner>(
    dialer: &Dialer<N, O>,
    request: Request<Incoming>,
    target: &Target,
    approval: Approval,
) -> Result<Response<Body>, ProxyError> {
    let deadline = Instant::now() + DIAL_TIMEOUT;
    let (mut connection, upstream) = dialer.connect_next_hop(target, Via::Proxy, approval, deadline).await?;
    let result = match upstream {
        // An HTTP proxy gets the request itself, because many refuse a tunnel to port 80.
        Some(proxy) if !proxy.is_socks() => {
            send_to_upstream(dialer, request, target, connection, proxy).await
        }
        Some(proxy) => {
            let tunnel = open_tunnel(proxy, &mut connection.stream, target);
            with_deadline(deadline, tunnel).await.map_err(ProxyError::unreachable)?;
            send_to_server(dialer, request, target, connection).await
        }
        None => send_to_server(dialer, request, target, connection).await,
    };
    result.map_err(ProxyError::unreachable)
}

async fn send_to_server<N, O>(
    dialer: &Dialer<N, O>,
    mut request: Request<Incoming>,
    target: &Target,
    connection: Connection,
) -> io::Result<Response<Body>> {
    rewrite_request(&mut request, target, None)?;
    send(request, connection, dialer.rules.clone()).await
}

async fn send_to_upstream<N, O: Owner>(
    dialer: &Dialer<N, O>,
    mut request: Request<Incoming>,
    target: &Target,
    connection: Connection,
    proxy: &UpstreamProxy,
) -> io::Result<Response<Body>> {
    let is_trace = request.method().as_str().eq_ignore_ascii_case(Method::TRACE.as_str());
    rewrite_request(&mut request, target, Some(proxy))?;
    let response = send(request, connection, dialer.rules.clone()).await?;
    if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        return Err(UpstreamError::AuthenticationRequired.at(proxy));
    }
    // An error page or a response to TRACE may quote the request, including the proxy's credentials.
    let may_quote_request = is_trace || response.status().as_u16() >= 400;
    match proxy.userinfo() {
        Some(userinfo) if may_quote_request => {
            redact_response(response, dialer.owner.redactor_for("upstream_proxy", userinfo.as_bytes())?)
        }
        _ => Ok(response),
    }
}

/// Prepares `request` for the server, or for `upstream` if that is set.
fn rewrite_request(
    request: &mut Request<Incoming>,
    target: &Target,
    upstream: Option<&UpstreamProxy>,
) -> io::Result<()> {
    let authority = target.authority(HTTP_PORT);
    let headers = request.headers_mut();
    remove_hop_by_hop(headers);
    // One server may serve many hosts, so the client's `Host` header is replaced with the host that was allowed.
    headers.insert(HOST, HeaderValue::try_from(&authority).map_err(io::Error::other)?);
    if let Some(authorization) = upstream.and_then(UpstreamProxy::authorization) {
        headers.insert(PROXY_AUTHORIZATION, HeaderValue::try_from(authorization).map_err(io::Error::other)?);
    }
    // A proxy expects an absolute URL, and a server expects only the path.
    let path = request.uri().path();
    let base = if upstream.is_some() { format!("http://{authority}{path}") } else { path.to_owned() };
    *request.uri_mut() = with_query_of(&base, request.uri()).map_err(io::Error::other)?;
    *request.version_mut() = Version::HTTP_11;
    Ok(())
}

async fn send(
    request: Request<Incoming>,
    connection: Connection,
    rules: Arc<LiveRules>,
) -> io::Result<Response<Body>> {
    let Connection { stream, permit } = connection;
    let (mut sender, http_connection) = http1::Builder::new()
        .preserve_header_case(true)
        .title_case_headers(true)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    let mut driver: BoxFuture<'static, ()> = Box::pin(async move {
        tokio::select! {
            // hyper also reports an error of the connection through the response or its body.
            _ = http_connection => {}
            () = permit.revoked(&rules) => {}
        }
    });
    let mut pending_response = pin!(sender.send_request(request));
    let (result, driver) = tokio::select! {
        result = &mut pending_response => (result, Some(driver)),
        () = &mut driver => (pending_response.await, None),
    };
    let mut response = result.map_err(io::Error::other)?;
    if response.status().is_informational() {
        return Err(BadResponse::UnexpectedUpgrade.into());
    }
    remove_hop_by_hop(response.headers_mut());
    Ok(response.map(|body| ForwardedBody { body, driver }.map_err(io::Error::other).boxed_unsync()))
}

/// A response body that also drives its connection, so that dropping the body closes the connection.
struct ForwardedBody {
    body: Incoming,
    /// `None` once the connection has ended.
    driver: Option<BoxFuture<'static, ()>>,
}

impl hyper::body::Body for ForwardedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let Some(driver) = &mut self.driver
            && driver.as_mut().poll(context).is_ready()
        {
            self.driver = None;
        }
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
