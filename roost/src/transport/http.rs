//! A minimal HTTP/1 client: one request per connection, with a timeout and a size limit. It follows no redirects.

use std::io;
use std::time::Duration;

use airlock_control::protocol::VERSION;
use airlock_proxy::{Egress, Target};
use axum::http::header::{HOST, USER_AGENT};
use axum::http::{Request, Response};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::task::AbortOnDropHandle;
use url::{Position, Url};

use super::safe_url::{authority, parse_url};

/// The time allowed for one request or handshake, including the time to connect.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_RESPONSE_BYTES: usize = 4 << 20;

/// A TCP stream, a TLS stream or an in-memory pipe.
pub trait ByteStream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> ByteStream for T {}

/// Connects to the host of `url`, with TLS if the scheme is `https`.
pub async fn connect(egress: &Egress, url: &Url) -> io::Result<Box<dyn ByteStream>> {
    let target = Target {
        host: url.host_str().unwrap_or_default().parse().map_err(io::Error::other)?,
        port: url.port_or_known_default().unwrap_or_default(),
    };
    let stream = egress.connect(&target).await?;
    if url.scheme() == "https" {
        Ok(Box::new(egress.start_tls(stream, &target.host).await?))
    } else {
        Ok(Box::new(stream))
    }
}

/// Sends `request`, whose URI must be absolute and pass [`parse_url`], and reads the whole response.
pub async fn fetch(egress: &Egress, mut request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
    let url = parse_url(&request.uri().to_string()).map_err(io::Error::other)?;
    *request.uri_mut() = url[Position::BeforePath..].parse().map_err(io::Error::other)?;
    let headers = request.headers_mut();
    headers.insert(HOST, authority(&url).parse().map_err(io::Error::other)?);
    headers.insert(USER_AGENT, format!("airlock/{VERSION}").parse().map_err(io::Error::other)?);
    tokio::time::timeout(REQUEST_TIMEOUT, send(egress, &url, request)).await?
}

async fn send(egress: &Egress, url: &Url, request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
    let stream = TokioIo::new(connect(egress, url).await?);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(stream).await.map_err(io::Error::other)?;
    let _connection_task = AbortOnDropHandle::new(tokio::spawn(connection));
    let request = request.map(|body| Full::new(Bytes::from(body)));
    let (head, body) = sender.send_request(request).await.map_err(io::Error::other)?.into_parts();
    let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(io::Error::other)?;
    Ok(Response::from_parts(head, body.to_bytes().into()))
}
