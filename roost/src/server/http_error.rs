//! The errors of HTTP handlers. Each becomes a response with a status and a message in plain text.

use std::io;

use airlock_control::roost_name::InvalidRoostName;
use airlock_daemon::access::InvalidEmail;
use airlock_remote::channel::InvalidFingerprint;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tracing::error;

use super::db::{DbError, NotAllowed};
use crate::transport::safe_url::UrlError;
use crate::wire::NoSuchWing;

pub type HttpResult<T> = Result<T, HttpError>;

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    // Any request.
    #[error("there are too many requests; wait a moment, and try again")]
    RateLimited,
    #[error("a request is at most {max_bytes} bytes, sent without delay")]
    BodyTooLargeOrSlow { max_bytes: usize },
    #[error("this roost answers only as {url}; a proxy in front of it must keep the Host header")]
    WrongHost { url: String },
    #[error("this roost answers only as localhost, 127.0.0.1 or [::1]")]
    HostNotLoopback,
    #[error("only the roost's own page may do that")]
    CrossOrigin,
    #[error(
        "you are not signed in to the roost, or your sign-in has ended; sign in again, in a terminal with \
         `airlock login URL`"
    )]
    NotSignedIn,
    #[error("the roost does not accept this wing's token; run `airlock wing unenroll`, and enroll again")]
    InvalidWingToken,
    /// The cause has been logged for the operator, and is not shown to the client.
    #[error("the roost has failed; its log says why")]
    Internal,

    // Signing in.
    #[error("too many sign-ins are in progress; try again in ten minutes")]
    TooManySignIns,
    #[error("this roost has no such provider; sign in from its first page")]
    NoSuchProvider,
    #[error("this browser has not begun that sign-in, or it has expired; start again at {origin}")]
    UnknownSignIn { origin: String },
    #[error("the provider has not signed you in ({reason}); start again at {origin}")]
    ProviderDenied { reason: String, origin: String },
    #[error("the sign-in with {issuer} has failed; try again, or ask the operator to read the roost's log")]
    ProviderFailed { issuer: String },
    #[error("the provider has not verified any of your email addresses; verify one there, and sign in again")]
    NoVerifiedEmail,
    #[error("{0}")]
    InvalidProviderEmail(InvalidEmail),
    #[error("{email} may not use this roost; ask its operator")]
    UserNotAllowed { email: String },
    #[error("that code is wrong, used or expired; run `airlock login` again")]
    NoSuchDeviceCode,

    // Authorizing an MCP client.
    #[error("that MCP client is not registered; remove the server from it, and add it again")]
    UnknownOAuthClient,
    #[error(transparent)]
    InvalidRedirectUri(UrlError),
    #[error("that MCP client has not registered this redirect_uri")]
    UnregisteredRedirectUri,
    #[error("an MCP client must ask for a code, with a PKCE challenge of the method S256")]
    UnsupportedOAuthFlow,
    #[error("this roost gives tokens only for {origin}/mcp; check the address that the client has")]
    WrongOAuthResource { origin: String },

    // Wings, organisations and channels.
    #[error("{0}")]
    InvalidName(InvalidRoostName),
    #[error("{0}")]
    InvalidEmail(InvalidEmail),
    #[error("{0}")]
    InvalidFingerprint(InvalidFingerprint),
    #[error("{0}")]
    InvalidPurpose(airlock_control::remote_channel::InvalidPurpose),
    #[error("a device token can only open a `signal` channel")]
    DeviceMayOnlySignal,
    #[error(transparent)]
    NoSuchWing(#[from] NoSuchWing),
    #[error("no client is waiting for that channel")]
    NoSuchTicket,
    #[error(transparent)]
    Db(NotAllowed),
}

impl HttpError {
    fn status(&self) -> StatusCode {
        match self {
            Self::UnknownSignIn { .. }
            | Self::UnknownOAuthClient
            | Self::InvalidRedirectUri(_)
            | Self::UnregisteredRedirectUri
            | Self::UnsupportedOAuthFlow
            | Self::WrongOAuthResource { .. }
            | Self::InvalidName(_)
            | Self::InvalidEmail(_)
            | Self::InvalidFingerprint(_)
            | Self::InvalidPurpose(_)
            | Self::DeviceMayOnlySignal => StatusCode::BAD_REQUEST,
            Self::NotSignedIn | Self::InvalidWingToken => StatusCode::UNAUTHORIZED,
            Self::WrongHost { .. }
            | Self::HostNotLoopback
            | Self::CrossOrigin
            | Self::ProviderDenied { .. }
            | Self::NoVerifiedEmail
            | Self::InvalidProviderEmail(_)
            | Self::UserNotAllowed { .. } => StatusCode::FORBIDDEN,
            Self::NoSuchProvider | Self::NoSuchDeviceCode | Self::NoSuchWing(_) | Self::NoSuchTicket => {
                StatusCode::NOT_FOUND
            }
            Self::BodyTooLargeOrSlow { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Self::RateLimited | Self::TooManySignIns => StatusCode::TOO_MANY_REQUESTS,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Self::ProviderFailed { .. } => StatusCode::BAD_GATEWAY,
            Self::Db(rejection) => rejection_status(rejection),
        }
    }
}

fn rejection_status(rejection: &NotAllowed) -> StatusCode {
    match rejection {
        NotAllowed::EmailBelongsToOtherAccount(_) | NotAllowed::NotOrgOwner => StatusCode::FORBIDDEN,
        NotAllowed::NoSuchUser(_)
        | NotAllowed::NoSuchToken
        | NotAllowed::NotInvited
        | NotAllowed::NotOrgMember(_)
        | NotAllowed::NotWingOwner => StatusCode::NOT_FOUND,
        NotAllowed::TooManyOrgs { .. }
        | NotAllowed::OrgNameTaken(_)
        | NotAllowed::LastOrgOwner
        | NotAllowed::TooManyMembers { .. }
        | NotAllowed::WingNameTaken(_)
        | NotAllowed::TooManyWings { .. } => StatusCode::CONFLICT,
    }
}

/// Logs an internal error.
impl From<DbError> for HttpError {
    fn from(error: DbError) -> Self {
        match error {
            DbError::Rejected(rejection) => Self::Db(rejection),
            DbError::InvalidToken => Self::NotSignedIn,
            internal => {
                error!("{internal}");
                Self::Internal
            }
        }
    }
}

/// Logs the error.
impl From<io::Error> for HttpError {
    fn from(error: io::Error) -> Self {
        error!("{error}");
        Self::Internal
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        (self.status(), format!("{self}\n")).into_response()
    }
}
