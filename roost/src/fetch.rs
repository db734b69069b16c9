//! One HTTP request, bounded in time and size. It follows no redirect.

use std::io;
use std::time::Duration;

use airlock_control::protocol::VERSION;
use airlock_proxy::{Egress, Target};
use airlock_remote::portal::guard;
use axum::http::header::{HOST, USER_AGENT};
use axum::http::{Request, Response};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use url::{Position, Url};

pub const PATIENCE: Duration = Duration::from_secs(20);
const LARGEST_ANSWER: usize = 4 << 20;

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

pub fn authority(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

/// An address to which a token may be sent.
pub fn parse_url(text: &str) -> Result<Url, String> {
    let is_safe = |url: &Url| {
        (url.scheme() == "https" || url.scheme() == "http" && guard::is_loopback(authority(url)))
            && url[Position::BeforeUsername..Position::BeforeHost].is_empty()
            && url.fragment().is_none()
    };
    Url::parse(text).ok().filter(is_safe).ok_or_else(|| {
        format!(
            "{text:?} is no safe address; write it like https://example.org, and use http only for localhost"
        )
    })
}

/// The same with no path, as a browser writes it.
pub fn parse_origin(text: &str) -> Result<String, String> {
    let url = Some(parse_url(text)?).filter(|url| &url[Position::BeforePath..] == "/");
    let url = url.ok_or_else(|| format!("{text:?} has a path; give the roost's address alone"))?;
    Ok(url.origin().ascii_serialization())
}

pub async fn connect(egress: &Egress, url: &Url) -> io::Result<Box<dyn Duplex>> {
    let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
    let target = Target { host: host.parse().map_err(io::Error::other)?, port };
    let wire = egress.connect(&target).await?;
    Ok(if url.scheme() == "https" {
        Box::new(egress.start_tls(wire, &target.host).await?)
    } else {
        Box::new(wire)
    })
}

pub async fn fetch(egress: &Egress, request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
    let url = parse_url(&request.uri().to_string()).map_err(io::Error::other)?;
    let mut request = request.map(|body| Full::new(Bytes::from(body)));
    *request.uri_mut() = url[Position::BeforePath..].parse().map_err(io::Error::other)?;
    for (name, value) in [(HOST, authority(&url)), (USER_AGENT, &format!("airlock/{VERSION}"))] {
        request.headers_mut().insert(name, value.parse().map_err(io::Error::other)?);
    }
    let fetching = async {
        let stream = TokioIo::new(connect(egress, &url).await?);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(stream).await.map_err(io::Error::other)?;
        let _driving = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection));
        let (head, body) = sender.send_request(request).await.map_err(io::Error::other)?.into_parts();
        let body = Limited::new(body, LARGEST_ANSWER).collect().await.map_err(io::Error::other)?;
        Ok(Response::from_parts(head, body.to_bytes().into()))
    };
    tokio::time::timeout(PATIENCE, fetching).await?
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(10), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_origin_is_encrypted_or_on_this_machine(
            scheme in "https?|HTTP|ws|javascript",
            parts in prop::collection::vec(prop::sample::select(vec!["localhost", "127.0.0.1", "a.test", ".", "@", ":8", "/", "\\", "#", "?"]), 1..4),
        ) {
            let text = format!("{scheme}://{}", parts.concat());
            if let Ok(origin) = parse_origin(&text) {
                let host = origin.strip_prefix("http://").map(|rest| rest.split(':').next().unwrap());
                prop_assert!(host.map_or(origin.starts_with("https://"), |host| ["localhost", "127.0.0.1"].contains(&host)), "{text}");
                prop_assert_eq!(parse_origin(&origin), Ok(origin));
            }
            prop_assert!(parse_origin(&text).is_ok() || !["https://a.test", "http://localhost"].contains(&text.as_str()));
        }
    }
}
