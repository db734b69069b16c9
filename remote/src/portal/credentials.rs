//! Generates and compares tokens, and extracts them from requests.
//!
//! A signed-in browser has two tokens: a cookie and a secret. Browsers send a cookie to every port of a host, including
//! a port that an agent serves, so the cookie grants access only to the page's static files. The page stores the secret
//! where other origins cannot read it, and the secret grants access to everything else.

use std::io;

use airlock_base::random;
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, COOKIE, SEC_WEBSOCKET_PROTOCOL};
use sha2::{Digest, Sha256};

/// The WebSocket subprotocol of a channel.
pub const SUBPROTOCOL: &str = "airlock.1";

/// A page cannot add headers to a WebSocket request, so it sends its secret as a second subprotocol with this prefix.
const SECRET_SUBPROTOCOL_PREFIX: &str = "secret.";

/// What a browser receives when it signs in.
pub struct BrowserCredentials {
    /// The value of the response's `Set-Cookie` header.
    pub set_cookie: String,
    /// The secret, which is embedded in the page.
    pub secret: String,
}

/// Returns 192 random bits, in hex.
pub fn new_token() -> io::Result<String> {
    random::<24>().map(hex::encode)
}

/// Compares two tokens by their digests, so that the time taken does not reveal how much of a guess was correct.
pub fn tokens_match(presented: &str, expected: &str) -> bool {
    Sha256::digest(presented) == Sha256::digest(expected)
}

/// Returns a page's secret or another client's token, from the `Authorization` header or the WebSocket subprotocols.
pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let header = |name| headers.get(name)?.to_str().ok();
    if let Some(token) = header(AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer ")) {
        return Some(token);
    }
    header(SEC_WEBSOCKET_PROTOCOL)?
        .split(',')
        .find_map(|protocol| protocol.trim().strip_prefix(SECRET_SUBPROTOCOL_PREFIX))
}

/// Returns the value of every cookie called `name`.
pub fn cookie_values(headers: &HeaderMap, name: &str) -> Vec<String> {
    let mut values = Vec::new();
    for header in headers.get_all(COOKIE) {
        // Other servers on this host also set cookies, and those may not be valid UTF-8.
        for cookie in String::from_utf8_lossy(header.as_bytes()).split(';') {
            if let Some((cookie_name, value)) = cookie.trim().split_once('=')
                && cookie_name == name
            {
                values.push(value.to_owned());
            }
        }
    }
    values
}
