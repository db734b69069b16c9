//! The password of a proxy that listens on the host's loopback, where other sessions and users can connect too.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{HeaderMap, PROXY_AUTHORIZATION};

/// Random, and known to one sandbox.
#[derive(Clone)]
pub struct Key(String);

impl Key {
    /// From random bytes.
    pub fn new(random: [u8; 16]) -> Self {
        Self(format!("airlock:{:032x}", u128::from_ne_bytes(random)))
    }

    /// `user:password`, for the proxy's address.
    pub fn login(&self) -> &str {
        &self.0
    }

    /// The time that this takes does not tell how much of `login` is right.
    pub(super) fn is(&self, login: &[u8]) -> bool {
        login.len() == self.0.len()
            && login.iter().zip(self.0.bytes()).fold(0, |differs, (one, other)| differs | (one ^ other)) == 0
    }

    pub(super) fn is_in(&self, headers: &HeaderMap) -> bool {
        let encoded =
            headers.get(PROXY_AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_whitespace().nth(1));
        encoded.and_then(|encoded| BASE64_STANDARD.decode(encoded).ok()).is_some_and(|login| self.is(&login))
    }
}
