//! The checks that a request passes before it reaches its handler: limits on rate and size, and checks of its origin.

use std::net::IpAddr;
use std::time::Duration;

use airlock_remote::channel::MAX_CALL_LEN;
use airlock_remote::portal::listener::PeerIp;
use airlock_remote::portal::origin::{Origin, is_cross_origin, is_loopback_host, single_header};
use airlock_remote::portal::page;
use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{HOST, ORIGIN, RETRY_AFTER};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;

use super::db::tokens::TokenKind;
use super::http_error::{HttpError, HttpResult};
use super::state::{ClientAddress, Roost, RoostState};
use super::{auth, relay};

/// The limit for every request but those with an MCP client's token.
const MAX_BODY_BYTES: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// The outer layer, which every request passes. It looks up the request's token, applies the rate limit, and reads the
/// body. It adds the [`ClientAddress`] and any valid token to the request's extensions.
pub async fn authenticate_and_limit(
    State(roost): RoostState,
    Extension(PeerIp(peer)): Extension<PeerIp>,
    request: Request,
    next: Next,
) -> Response {
    let response = run_within_limits(&roost, peer, request, next).await.into_response();
    let mut response = page::add_security_headers(response);
    if response.status() == StatusCode::TOO_MANY_REQUESTS {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from(1));
    }
    roost.metrics.count_response(response.status());
    response
}

async fn run_within_limits(
    roost: &Roost,
    peer: IpAddr,
    request: Request,
    next: Next,
) -> HttpResult<Response> {
    let (mut head, body) = request.into_parts();
    let token = auth::authenticate(roost, &head.headers).await?;
    let forwarded = if roost.config.behind_proxy { forwarded_address(&head.headers) } else { None };
    let client = ClientAddress::new(forwarded.unwrap_or(peer));
    roost.rate_limits.check_request(token.as_ref(), client)?;

    let is_mcp = token.as_ref().is_some_and(|token| token.kind == TokenKind::Mcp);
    let max_bytes = if is_mcp { MAX_CALL_LEN } else { MAX_BODY_BYTES };
    let body = match tokio::time::timeout(BODY_TIMEOUT, read_body_prefix(body, max_bytes)).await {
        Ok(Ok(body)) if body.len() <= max_bytes => body,
        Ok(Ok(prefix)) if is_mcp => return Ok(relay::oversized_mcp_response(&prefix)),
        _ => return Err(HttpError::BodyTooLargeOrSlow { max_bytes }),
    };
    if let Some(token) = token {
        head.extensions.insert(token);
    }
    head.extensions.insert(client);
    Ok(next.run(Request::from_parts(head, body.into())).await)
}

/// Reads `body` to its end, or until more than `limit` bytes have arrived.
async fn read_body_prefix(body: Body, limit: usize) -> Result<Vec<u8>, axum::Error> {
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    while bytes.len() <= limit
        && let Some(chunk) = chunks.try_next().await?
    {
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// Returns the last entry of `X-Forwarded-For`. The proxy writes that entry, and a client can forge the others.
fn forwarded_address(headers: &HeaderMap) -> Option<IpAddr> {
    let last_header = headers.get_all("x-forwarded-for").iter().next_back()?;
    let last_entry = last_header.to_str().ok()?.rsplit(',').next()?;
    last_entry.trim().parse().ok()
}

/// The inner layer. It rejects a request for another host name, and a request from another site's page. It adds the
/// roost's [`Origin`] to the request's extensions.
pub async fn check_origin(
    State(roost): RoostState,
    mut request: Request,
    next: Next,
) -> HttpResult<Response> {
    let headers = request.headers();
    let origin = origin_for_host(&roost, single_header(headers, HOST).unwrap_or_default())?;
    // Other sites may navigate here: a provider redirects the browser back, and an MCP client opens the consent page.
    // The pages take no action until the user clicks.
    let is_navigation = request.method() == Method::GET
        && headers.get("sec-fetch-dest").is_some_and(|destination| destination == "document");
    if is_cross_origin(headers) && !is_navigation {
        return Err(HttpError::CrossOrigin);
    }
    if headers.contains_key(ORIGIN) && single_header(headers, ORIGIN) != Some(&origin) {
        return Err(HttpError::CrossOrigin);
    }
    request.extensions_mut().insert(Origin(origin));
    Ok(next.run(request).await)
}

fn origin_for_host(roost: &Roost, host: &str) -> HttpResult<String> {
    match &roost.config.url {
        Some(url) => match url.split_once("://") {
            Some((_, authority)) if authority.eq_ignore_ascii_case(host) => Ok(url.clone()),
            _ => Err(HttpError::WrongHost { url: url.clone() }),
        },
        None if is_loopback_host(host) => Ok(format!("{}://{host}", roost.scheme)),
        None => Err(HttpError::HostNotLoopback),
    }
}
