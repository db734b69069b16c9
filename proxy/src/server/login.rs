//! What a proxy needs in order to serve the routes of an agent's login. The proxy moves the requests, and a
//! [`LoginHandler`] holds the tokens.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::hosts::Host;

/// The name of the login's tokens in the audit log and in redacted output.
pub const LOGIN_SECRET_NAME: &str = "$LOGIN";

/// A request to an endpoint that takes or issues tokens.
pub struct TokenRequest {
    /// The endpoint's host.
    pub host: Host,
    /// The path, with its escapes decoded.
    pub path: String,
    /// The value of the `Content-Type` header, or an empty string.
    pub content_type: String,
    /// The bearer token, as the client sent it.
    pub bearer: Option<String>,
    /// The whole body.
    pub body: Bytes,
}

/// The response to a [`TokenRequest`].
pub struct TokenResponse {
    /// The HTTP status.
    pub status: u16,
    /// The whole body, decompressed.
    pub body: Bytes,
}

/// Sends a [`TokenRequest`] to its server, with the given body in place of the client's.
pub type SendTokenRequest = Box<dyn FnOnce(Bytes) -> BoxFuture<'static, io::Result<TokenResponse>> + Send>;

/// Holds an agent's login for a proxy. The message of each error is shown to the client. An error of the kind
/// `InvalidInput` means that the client's request is at fault.
pub trait LoginHandler: Send + Sync + 'static {
    /// The real token for a `credential` that the client has sent in a header. `None` if the credential is not a
    /// placeholder, or if there is no login.
    fn real_token(self: Arc<Self>, credential: String) -> BoxFuture<'static, io::Result<Option<Vec<u8>>>>;

    /// Whether requests for the decoded `path` take or issue tokens, and must go through [`exchange`](Self::exchange).
    fn is_token_endpoint(&self, host: &Host, path: &str) -> bool;

    /// Answers `request`, usually by calling `send`.
    fn exchange(
        self: Arc<Self>,
        request: TokenRequest,
        send: SendTokenRequest,
    ) -> BoxFuture<'static, io::Result<TokenResponse>>;

    /// The value that the sandbox gets for the authorization `code` that a browser has delivered.
    fn conceal_code(&self, code: &str) -> String;
}
