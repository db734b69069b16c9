//! The lookup of a request's token, and the extractors with which a handler requires a kind of token.

use airlock_remote::portal::credentials::bearer_token;
use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::request::Parts;

use super::cookies::Cookie;
use crate::server::db::tokens::{self, Token, TokenKind};
use crate::server::http_error::{HttpError, HttpResult};
use crate::server::state::{Roost, User};

/// Limits the database lookups for one request.
const MAX_TOKEN_COOKIES: usize = 4;

/// Joins the two halves of a browser's token. No script can read the cookie, but the browser sends it to every port of
/// the host. The page's own secret is sent only to the roost.
pub fn browser_secret(cookie: &str, page_secret: &str) -> String {
    format!("{cookie}:{page_secret}")
}

/// Returns the request's token, if the token is valid. This applies the list of allowed users to every kind of token.
pub async fn authenticate(roost: &Roost, headers: &HeaderMap) -> HttpResult<Option<Token>> {
    let Some(header_secret) = bearer_token(headers) else { return Ok(None) };
    let mut candidates = Vec::new();
    for cookie in Cookie::token(roost, headers).values(headers).iter().take(MAX_TOKEN_COOKIES) {
        candidates.push(browser_secret(cookie, header_secret));
    }
    candidates.push(header_secret.to_owned());

    for candidate in candidates {
        if let Some(token) = roost.db.read(move |db| tokens::find_by_secret(db, &candidate)).await? {
            let is_allowed = token.email.as_deref().is_none_or(|email| roost.config.allows_user(email));
            return Ok(is_allowed.then_some(token));
        }
    }
    Ok(None)
}

/// Returns the token that the middleware got from [`authenticate`], if the token is of one of `kinds`.
fn token_of_kind(head: &Parts, kinds: &[TokenKind]) -> Option<Token> {
    head.extensions.get::<Token>().filter(|token| kinds.contains(&token.kind)).cloned()
}

/// Returns the request's user, if the request's token is of one of `kinds`.
pub fn user_with_token_kind(head: &Parts, kinds: &[TokenKind]) -> Option<User> {
    let token = token_of_kind(head, kinds)?;
    Some(User { email: token.email.clone()?, token })
}

/// Requires the token of a browser or a device. An MCP client's token is valid only for `/mcp`.
impl<S: Sync> FromRequestParts<S> for User {
    type Rejection = HttpError;

    async fn from_request_parts(head: &mut Parts, _: &S) -> HttpResult<Self> {
        user_with_token_kind(head, &[TokenKind::Browser, TokenKind::Device]).ok_or(HttpError::NotSignedIn)
    }
}

/// Requires a browser's token. Only a browser may approve a new token, so that a device cannot renew its own access.
pub struct BrowserUser(pub User);

impl<S: Sync> FromRequestParts<S> for BrowserUser {
    type Rejection = HttpError;

    async fn from_request_parts(head: &mut Parts, _: &S) -> HttpResult<Self> {
        user_with_token_kind(head, &[TokenKind::Browser]).map(Self).ok_or(HttpError::NotSignedIn)
    }
}

/// Requires a wing's token.
pub struct WingToken(pub Token);

impl<S: Sync> FromRequestParts<S> for WingToken {
    type Rejection = HttpError;

    async fn from_request_parts(head: &mut Parts, _: &S) -> HttpResult<Self> {
        token_of_kind(head, &[TokenKind::Wing]).map(Self).ok_or(HttpError::InvalidWingToken)
    }
}
