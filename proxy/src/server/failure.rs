//! Why a client gets no connection, and the HTTP answer that says so.

use std::io;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};

use crate::{Refusal, Target};

/// The body of any answer.
pub type Body = http_body_util::combinators::UnsyncBoxBody<Bytes, io::Error>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{}", .0.code())]
    Refused(Refusal),
    #[error("the host is allowed, but unreachable: {0}")]
    Unreachable(io::Error),
    #[error("no connection is made while the audit log fails: {0}")]
    Unlogged(io::Error),
}

impl Failure {
    /// A library's error, with its causes in the text. If one of those is a failure, that.
    pub fn of(error: impl std::error::Error + 'static) -> Self {
        let causes = || std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
        match causes().find_map(|cause| cause.downcast_ref()) {
            Some(Self::Refused(refusal)) => Self::Refused(refusal.clone()),
            Some(Self::Unreachable(error)) => Self::Unreachable(copy(error)),
            Some(Self::Unlogged(error)) => Self::Unlogged(copy(error)),
            None => Self::Unreachable(io::Error::other(
                causes().map(ToString::to_string).collect::<Vec<_>>().join(": "),
            )),
        }
    }
}

pub fn respond(failure: &Failure, target: Option<&Target>, allow_command: Option<&str>) -> Response<Body> {
    let (status, text) = match failure {
        Failure::Refused(refusal) => (refusal.status(), refusal.explain(target, allow_command)),
        Failure::Unreachable(_) => (StatusCode::BAD_GATEWAY, failure.to_string()),
        Failure::Unlogged(_) => (StatusCode::SERVICE_UNAVAILABLE, failure.to_string()),
    };
    let mut response =
        Response::new(Full::from(format!("airlock: {text}\n")).map_err(io::Error::other).boxed_unsync());
    *response.status_mut() = status;
    // Most clients show a refused tunnel's status line, and drop its body.
    if let (Failure::Refused(Refusal::NotListed), Some(Target { host, .. }), Some(command)) =
        (failure, target, allow_command)
        && let Ok(phrase) =
            ReasonPhrase::try_from(format!("Forbidden (to allow it, run outside: {command} {host})"))
    {
        response.extensions_mut().insert(phrase);
    }
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}
