//! The HTTP response that tells a client why the proxy did not serve its request.

use std::io;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};

use crate::hosts::Target;
use crate::rules::Refusal;
use crate::server::error::ProxyError;

/// The body type of every response that the proxy sends.
pub type Body = http_body_util::combinators::UnsyncBoxBody<Bytes, io::Error>;

/// `allow_command` is the command that, followed by a host, allows that host.
pub fn error_response(
    error: &ProxyError,
    target: Option<&Target>,
    allow_command: Option<&str>,
) -> Response<Body> {
    // Git shows the reason for a refused push only if the reason arrives as the server's report.
    if let ProxyError::PushRefused { report: Some(report), .. } = error {
        let mut response = Response::new(Full::from(report.clone()).map_err(io::Error::other).boxed_unsync());
        let content_type = HeaderValue::from_static("application/x-git-receive-pack-result");
        response.headers_mut().insert(CONTENT_TYPE, content_type);
        return response;
    }
    let message = match error {
        ProxyError::Refused(refusal) => refusal.explain(target, allow_command),
        _ => error.to_string(),
    };
    let body = Full::from(format!("airlock: {message}\n")).map_err(io::Error::other).boxed_unsync();
    let mut response = Response::new(body);
    *response.status_mut() = status_of(error);
    // When a tunnel is refused, most clients show the status line and discard the body.
    if let ProxyError::Refused(Refusal::NotListed) = error
        && let Some(Target { host, .. }) = target
        && let Some(command) = allow_command
        && let Ok(phrase) =
            ReasonPhrase::try_from(format!("Forbidden (to allow it, run outside: {command} {host})"))
    {
        response.extensions_mut().insert(phrase);
    }
    // npm prints this header, and discards the body.
    if let ProxyError::Service(_) = error
        && let Ok(notice) = HeaderValue::try_from(format!("airlock: {message}"))
    {
        response.headers_mut().insert("npm-notice", notice);
    }
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

fn status_of(error: &ProxyError) -> StatusCode {
    match error {
        ProxyError::Refused(Refusal::TooManyTunnels | Refusal::Credential)
        | ProxyError::SecretUnavailable(_)
        | ProxyError::InvalidCredential(_)
        | ProxyError::AuditLog(_) => StatusCode::SERVICE_UNAVAILABLE,
        ProxyError::Refused(Refusal::NotConnect) => StatusCode::NOT_IMPLEMENTED,
        ProxyError::Refused(Refusal::Malformed) => StatusCode::BAD_REQUEST,
        ProxyError::Refused(_)
        | ProxyError::Service(_)
        | ProxyError::InvalidPush(_)
        | ProxyError::PushRefused { .. } => StatusCode::FORBIDDEN,
        ProxyError::Unreachable(_) => StatusCode::BAD_GATEWAY,
    }
}
