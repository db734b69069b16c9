//! Why a request is not carried out, in plain text for whoever made it.

use airlock_base::output::print_notice;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

pub type Answer<T> = Result<T, Refusal>;

pub fn unfit(message: impl Into<String>) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, message.into())
}

pub fn forbidden(message: impl Into<String>) -> Refusal {
    Refusal(StatusCode::FORBIDDEN, message.into())
}

pub fn absent(message: impl Into<String>) -> Refusal {
    Refusal(StatusCode::NOT_FOUND, message.into())
}

pub fn conflict(message: impl Into<String>) -> Refusal {
    Refusal(StatusCode::CONFLICT, message.into())
}

pub fn too_many(message: impl Into<String>) -> Refusal {
    Refusal(StatusCode::TOO_MANY_REQUESTS, message.into())
}

/// The cause is for the operator.
fn failed(cause: impl std::fmt::Display) -> Refusal {
    print_notice(cause);
    Refusal(StatusCode::INTERNAL_SERVER_ERROR, "the roost has failed; its log says why".to_owned())
}

impl From<rusqlite::Error> for Refusal {
    fn from(error: rusqlite::Error) -> Self {
        failed(format_args!("roost.db: {error}"))
    }
}

impl From<std::io::Error> for Refusal {
    fn from(error: std::io::Error) -> Self {
        failed(error)
    }
}

impl From<Refusal> for String {
    fn from(Refusal(_, message): Refusal) -> Self {
        message
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, self.1 + "\n").into_response()
    }
}
