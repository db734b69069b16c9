//! Passes one plain HTTP request to its server, and the answer back, without buffering either.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::client::conn::http1;
use hyper::header::{CONNECTION, HOST, HeaderMap, HeaderValue};
use hyper::{Request, Response, Uri, Version};
use hyper_util::rt::TokioIo;

use super::Upstream;
use crate::LiveRules;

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
pub struct Relayed {
    body: Incoming,
    connection: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl Body for Relayed {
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

pub async fn forward(
    request: Request<Incoming>,
    upstream: Upstream,
    rules: Arc<LiveRules>,
) -> io::Result<Response<Relayed>> {
    let Upstream { stream, permit } = upstream;
    let handshake = http1::Builder::new()
        .preserve_header_case(true)
        .title_case_headers(true)
        .handshake(TokioIo::new(stream))
        .await;
    let (mut sender, connection) = handshake.map_err(io::Error::other)?;
    let mut connection = Box::pin(async move {
        // If it fails, so does the answer or its body.
        tokio::select! {
            _ = connection => {}
            () = permit.withdrawn(&rules) => {}
        }
    });
    let mut answer = Box::pin(sender.send_request(for_server(request)?));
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
fn for_server(mut request: Request<Incoming>) -> io::Result<Request<Incoming>> {
    let uri = std::mem::take(request.uri_mut());
    let host = uri.host().unwrap_or_default();
    let host = uri.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"));
    remove_hop_by_hop(request.headers_mut());
    request.headers_mut().insert(HOST, HeaderValue::try_from(host).map_err(io::Error::other)?);
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = Uri::try_from(format!("{}{query}", uri.path())).map_err(io::Error::other)?;
    *request.version_mut() = Version::HTTP_11;
    Ok(request)
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed =
        headers.get_all(CONNECTION).iter().flat_map(HeaderValue::to_str).flat_map(|names| names.split(','));
    let mut listed: Vec<String> = listed.map(|name| name.trim().to_lowercase()).collect();
    // Without these the body would be read as something else.
    listed.retain(|name| name != "content-length" && name != "transfer-encoding");
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}
