//! The password of a proxy that listens on the host's loopback, where other sessions and users can connect too.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{HeaderMap, PROXY_AUTHORIZATION};

/// A user name and a random password that only one sandbox knows.
#[derive(Clone)]
pub struct ProxyAuth(String);

impl ProxyAuth {
    /// Derives the password from random bytes.
    pub fn new(random: [u8; 16]) -> Self {
        Self(format!("airlock:{:032x}", u128::from_ne_bytes(random)))
    }

    /// `user:password`, for the proxy's URL.
    pub fn login(&self) -> &str {
        &self.0
    }

    /// Checks `user:password` in constant time, so that timing does not reveal how many bytes are correct.
    pub(super) fn accepts(&self, login: &[u8]) -> bool {
        if login.len() != self.0.len() {
            return false;
        }
        let mut difference = 0;
        for (actual, expected) in login.iter().zip(self.0.bytes()) {
            difference |= actual ^ expected;
        }
        difference == 0
    }

    /// Checks the `Proxy-Authorization` header of a request.
    pub(super) fn accepts_headers(&self, headers: &HeaderMap) -> bool {
        basic_login(headers).is_some_and(|login| self.accepts(&login))
    }
}

fn basic_login(headers: &HeaderMap) -> Option<Vec<u8>> {
    let value = headers.get(PROXY_AUTHORIZATION)?.to_str().ok()?;
    let encoded = value.split_whitespace().nth(1)?;
    BASE64_STANDARD.decode(encoded).ok()
}
