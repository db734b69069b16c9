//! Asks an upstream proxy for a tunnel, with HTTP `CONNECT` or SOCKS5.
//!
//! The `CONNECT` exchange does not use hyper's client, which reads past the end of the response. When the server sends
//! first, as in SSH, those bytes belong to the tunnel, and they must stay in the socket for `splice` to relay them.

use std::io;

use hyper::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_socks::tcp::Socks5Stream;

use super::stream::OutboundStream;
use super::upstream_proxy::UpstreamProxy;
use crate::hosts::Target;

const MAX_RESPONSE_BYTES: usize = 16 << 10;
const MAX_RESPONSE_HEADERS: usize = 100;

/// How an upstream proxy failed.
#[derive(Debug, thiserror::Error)]
pub enum UpstreamError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Socks(#[from] tokio_socks::Error),
    #[error("its response is not HTTP")]
    NotHttp,
    #[error("it responded with status 407; check the user and the password in its address")]
    AuthenticationRequired,
    #[error("it responded with status {0}")]
    Status(u16),
}

#[derive(Debug, thiserror::Error)]
#[error("the upstream proxy {proxy} failed: {cause}")]
struct UpstreamFailure {
    proxy: UpstreamProxy,
    cause: UpstreamError,
}

impl UpstreamError {
    /// Converts to an I/O error that names `proxy`.
    pub fn at(self, proxy: &UpstreamProxy) -> io::Error {
        io::Error::other(UpstreamFailure { proxy: proxy.clone(), cause: self })
    }
}

/// Turns `stream`, which is connected to `proxy`, into a tunnel to `target`.
pub async fn open_tunnel(
    proxy: &UpstreamProxy,
    stream: &mut OutboundStream,
    target: &Target,
) -> io::Result<()> {
    let result = if proxy.is_socks() {
        socks_connect(proxy, stream, target).await
    } else {
        http_connect(proxy, stream, target).await
    };
    result.map_err(|error| error.at(proxy))
}

async fn socks_connect(
    proxy: &UpstreamProxy,
    stream: &mut OutboundStream,
    target: &Target,
) -> Result<(), UpstreamError> {
    let target = (target.host.to_string(), target.port);
    match &proxy.login {
        Some((user, password)) => {
            Socks5Stream::connect_with_password_and_socket(stream, target, user, password).await?
        }
        None => Socks5Stream::connect_with_socket(stream, target).await?,
    };
    Ok(())
}

async fn http_connect(
    proxy: &UpstreamProxy,
    stream: &mut OutboundStream,
    target: &Target,
) -> Result<(), UpstreamError> {
    let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
    if let Some(authorization) = proxy.authorization() {
        request.push_str(&format!("Proxy-Authorization: {authorization}\r\n"));
    }
    request.push_str("\r\n");
    stream.write_all(request.as_bytes()).await?;
    stream.flush().await?;

    match parse_status(&read_response_head(stream).await?) {
        Some(200..300) => Ok(()),
        Some(status) if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
            Err(UpstreamError::AuthenticationRequired)
        }
        Some(status) => Err(UpstreamError::Status(status)),
        None => Err(UpstreamError::NotHttp),
    }
}

/// Reads up to the first empty line, one byte at a time, so that no byte of the tunnel is consumed.
async fn read_response_head(stream: &mut OutboundStream) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") && head.len() < MAX_RESPONSE_BYTES {
        head.push(stream.read_u8().await?);
    }
    Ok(head)
}

fn parse_status(head: &[u8]) -> Option<u16> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_RESPONSE_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    match response.parse(head) {
        Ok(httparse::Status::Complete(_)) => response.code,
        Ok(httparse::Status::Partial) | Err(_) => None,
    }
}
