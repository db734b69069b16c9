//! Passes one plain HTTP request to its server, and the answer back, without buffering either.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming, SizeHint};
use hyper::client::conn::http1;
use hyper::header::{CONNECTION, HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Method, Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;
use tokio::time::Instant;

use super::decide::Upstream;
use super::failure::{Body, Failure};
use super::redacted::redact_response;
use super::{DIAL_TIME, Proxy, within};
use crate::{LiveRules, Network, Owner, Target, UpstreamProxy, Via};

/// These concern one connection, not the request. hyper sees to the framing.
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "proxy-connection",
    "keep-alive",
    "proxy-authorization",
    "proxy-authenticate",
    "te",
    "upgrade",
];

/// A server's answer. It carries the work of its connection, so that dropping it closes that.
struct Relayed {
    body: Incoming,
    connection: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl hyper::body::Body for Relayed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if self.connection.as_mut().is_some_and(|connection| connection.as_mut().poll(context).is_ready()) {
            self.connection = None;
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

impl<N: Network, O: Owner> Proxy<N, O> {
    pub(super) async fn forward(
        &self,
        request: Request<Incoming>,
        target: &Target,
    ) -> Result<Response<Body>, Failure> {
        let deadline = Instant::now() + DIAL_TIME;
        let (upstream, through) = self.first_hop(target, Via::Proxy, deadline).await?;
        self.forward_on(request, target, upstream, through, deadline).await.map_err(Failure::Unreachable)
    }

    async fn forward_on(
        &self,
        request: Request<Incoming>,
        target: &Target,
        mut upstream: Upstream,
        mut through: Option<&UpstreamProxy>,
        deadline: Instant,
    ) -> io::Result<Response<Body>> {
        if let Some(proxy) = through.take_if(|proxy| !proxy.takes_requests()) {
            within(deadline, proxy.tunnel(&mut upstream.wire, target)).await?;
        }
        let is_trace = request.method().as_str().eq_ignore_ascii_case(Method::TRACE.as_str());
        let answer = send(for_server(request, target, through)?, upstream, self.rules.clone()).await?;
        let answer = answer.map(|body| body.map_err(io::Error::other).boxed_unsync());
        let Some(proxy) = through else { return Ok(answer) };
        match (answer.status(), proxy.credential()) {
            (status @ StatusCode::PROXY_AUTHENTICATION_REQUIRED, _) => Err(proxy.refused(status.as_u16())),
            // A proxy's error page may quote the request, and so its credential.
            (status, Some(credential)) if is_trace || status.as_u16() >= 400 => {
                redact_response(answer, self.owner.redactor_for("upstream_proxy", credential.as_bytes())?)
            }
            _ => Ok(answer),
        }
    }
}

async fn send(
    request: Request<Incoming>,
    upstream: Upstream,
    rules: Arc<LiveRules>,
) -> io::Result<Response<Relayed>> {
    let Upstream { wire, permit } = upstream;
    let handshake = http1::Builder::new()
        .preserve_header_case(true)
        .title_case_headers(true)
        .handshake(TokioIo::new(wire))
        .await;
    let (mut sender, connection) = handshake.map_err(io::Error::other)?;
    let mut connection = Box::pin(async move {
        // If it fails, so does the answer or its body.
        tokio::select! {
            _ = connection => {}
            () = permit.withdrawn(&rules) => {}
        }
    });
    let mut answer = Box::pin(sender.send_request(request));
    let (answer, connection) = tokio::select! {
        answer = &mut answer => (answer, Some(connection as Pin<Box<dyn Future<Output = ()> + Send>>)),
        () = &mut connection => (answer.await, None),
    };
    let mut answer = answer.map_err(io::Error::other)?;
    if answer.status().is_informational() {
        return Err(io::Error::other("it switched protocols unasked"));
    }
    remove_hop_by_hop(answer.headers_mut());
    Ok(answer.map(|body| Relayed { body, connection }))
}

/// `Host` becomes the host that was allowed, whatever the client put there: one server may answer for many.
fn for_server(
    mut request: Request<Incoming>,
    target: &Target,
    through: Option<&UpstreamProxy>,
) -> io::Result<Request<Incoming>> {
    let (uri, host) = (std::mem::take(request.uri_mut()), target.authority(80));
    let headers = request.headers_mut();
    remove_hop_by_hop(headers);
    headers.insert(HOST, HeaderValue::try_from(&host).map_err(io::Error::other)?);
    if let Some(login) = through.and_then(UpstreamProxy::authorization) {
        headers.insert(PROXY_AUTHORIZATION, HeaderValue::try_from(login).map_err(io::Error::other)?);
    }
    let origin = through.map(|_| format!("http://{host}")).unwrap_or_default();
    *request.uri_mut() = with_query(&format!("{origin}{}", uri.path()), &uri)?;
    *request.version_mut() = Version::HTTP_11;
    Ok(request)
}

/// `start`, and the query of `uri`.
pub fn with_query(start: &str, uri: &Uri) -> io::Result<Uri> {
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    Uri::try_from(format!("{start}{query}")).map_err(io::Error::other)
}

pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed =
        headers.get_all(CONNECTION).iter().flat_map(HeaderValue::to_str).flat_map(|names| names.split(','));
    let mut listed: Vec<String> = listed.map(|name| name.trim().to_lowercase()).collect();
    // Without these the body would be read as something else.
    listed.retain(|name| name != "content-length" && name != "transfer-encoding");
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}
