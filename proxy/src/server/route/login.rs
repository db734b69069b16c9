//! The requests on a route that belong to the agent's login: those with a placeholder in a header, and those for an
//! endpoint that takes or issues tokens.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{
    AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HeaderMap, HeaderValue,
    RETRY_AFTER,
};
use hyper::{Method, Request, Response, StatusCode};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::pool::Pools;
use crate::egress::NetworkIo;
use crate::hosts::Host;
use crate::rules::{API_KEY_HEADERS, Credential, Refusal};
use crate::server::error::ProxyError;
use crate::server::http::{Body, decompressed_body};
use crate::server::login::{LOGIN_SECRET_NAME, LoginHandler, SendTokenRequest, TokenRequest, TokenResponse};
use crate::server::owner::Owner;
use crate::server::timeouts::{REQUEST_TIMEOUT, with_deadline};

/// The largest body of a request to a token endpoint, and of its response.
const MAX_BODY_BYTES: usize = 256 << 10;
/// How long a token endpoint may take to respond. Other renewals of the same login wait meanwhile.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(30);

/// Replaces each placeholder that is the whole credential in a header. Returns whether there was one.
pub async fn replace_placeholders(
    login: &Arc<dyn LoginHandler>,
    headers: &mut HeaderMap,
) -> Result<bool, ProxyError> {
    let mut is_replaced = false;
    for name in API_KEY_HEADERS {
        let Some(placeholder) = headers.get(name).and_then(credential_in) else { continue };
        let Some(token) = login.clone().real_token(placeholder.clone()).await.map_err(login_error)? else {
            continue;
        };
        Credential::Placeholder { secret: LOGIN_SECRET_NAME.to_owned(), placeholder }
            .apply(&token, headers)?;
        is_replaced = true;
    }
    Ok(is_replaced)
}

/// The value of a header, without its scheme.
fn credential_in(value: &HeaderValue) -> Option<String> {
    Some(value.to_str().ok()?.rsplit(' ').next()?.to_owned())
}

pub fn bearer_token(headers: &HeaderMap) -> Option<String> {
    headers.get(AUTHORIZATION).and_then(credential_in)
}

pub fn decoded_path<B>(request: &Request<B>) -> String {
    percent_decode_str(request.uri().path()).decode_utf8_lossy().into_owned()
}

/// A server could take its parameters from a query or from a compressed body, where the handler does not see them.
pub fn check_token_request<B>(request: &Request<B>) -> Result<(), Refusal> {
    let is_plain = request.method() == Method::POST
        && request.uri().query().is_none()
        && !request.headers().contains_key(CONTENT_ENCODING)
        && request.headers().get_all(CONTENT_TYPE).iter().count() <= 1;
    if is_plain { Ok(()) } else { Err(Refusal::TokenRequest) }
}

/// Passes a request for a token endpoint through `login`. `bearer` is the token that the client sent.
pub async fn exchange<N: NetworkIo, O: Owner>(
    login: &Arc<dyn LoginHandler>,
    owner: &O,
    pools: Pools<N, O>,
    host: &Host,
    bearer: Option<String>,
    request: Request<Incoming>,
    slot: impl Send + 'static,
) -> Result<Response<Body>, ProxyError> {
    let path = decoded_path(&request);
    let (mut head, body) = request.into_parts();
    let body = with_deadline(Instant::now() + REQUEST_TIMEOUT, read_body(body)).await;
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let request = TokenRequest {
        host: host.clone(),
        path,
        content_type: content_type.unwrap_or_default().to_owned(),
        bearer,
        body: body.map_err(|_| Refusal::TokenRequest)?,
    };
    head.headers.remove(EXPECT);

    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    let headers = Arc::new(Mutex::new(headers));
    let response_headers = headers.clone();
    let send: SendTokenRequest = Box::new(move |body| {
        Box::pin(with_deadline(Instant::now() + EXCHANGE_TIMEOUT, async move {
            head.headers.insert(CONTENT_LENGTH, body.len().into());
            let request = Request::from_parts(head, full_body(body));
            let response = pools.send(request).await.map_err(io::Error::other)?;
            // Other headers, such as cookies, could hold a credential that the handler does not know.
            for name in [CONTENT_TYPE, RETRY_AFTER] {
                if let Some(value) = response.headers().get(&name) {
                    response_headers.lock().insert(name, value.clone());
                }
            }
            let status = response.status().as_u16();
            let body = decompressed_body(response.map(|body| body.map_err(io::Error::other).boxed_unsync()))?;
            Ok(TokenResponse { status, body: read_body(body).await? })
        }))
    });

    // A renewal uses up the old token, so it must run to its end even if the client disconnects.
    let (sender, receiver) = oneshot::channel();
    let exchanging = login.clone().exchange(request, send);
    owner.spawn(async move {
        drop(sender.send(exchanging.await));
        drop(slot);
    });
    let TokenResponse { status, body } =
        receiver.await.unwrap_or_else(|error| Err(io::Error::other(error))).map_err(login_error)?;
    let mut response = Response::new(full_body(body));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    *response.headers_mut() = std::mem::take(&mut headers.lock());
    Ok(response)
}

fn login_error(error: io::Error) -> ProxyError {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<ProxyError>()) {
        Some(inner) => inner.clone(),
        None if error.kind() == io::ErrorKind::InvalidInput => Refusal::TokenRequest.into(),
        None if error.kind() == io::ErrorKind::TimedOut => ProxyError::unreachable(error),
        None => ProxyError::SecretUnavailable(error.into()),
    }
}

async fn read_body<B>(body: B) -> io::Result<Bytes>
where
    B: hyper::body::Body<Error: std::error::Error + Send + Sync + 'static>,
{
    Ok(Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(io::Error::other)?.to_bytes())
}

fn full_body(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(io::Error::other).boxed_unsync()
}
