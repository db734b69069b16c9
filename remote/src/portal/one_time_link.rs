//! The sign-in link that a server prints on its terminal. The link's token works once.

use std::io;

use airlock_base::IoError;
use airlock_base::output::{print, print_notice};
use axum::http::{HeaderMap, Method};
use parking_lot::Mutex;

use super::credentials::{new_token, tokens_match};
use crate::Error;

/// The current sign-in link. Redeeming it replaces its token.
pub struct OneTimeLink {
    base_url: String,
    token: Mutex<String>,
}

impl OneTimeLink {
    /// Creates a link to `base_url`, which has no trailing slash.
    pub fn new(base_url: String) -> io::Result<Self> {
        Ok(Self { base_url, token: Mutex::new(new_token()?) })
    }

    /// Prints the first link, with instructions.
    pub fn print_first(&self) -> Result<(), Error> {
        print_notice("open this link in your browser; it works once, and Ctrl+C stops the portal");
        Ok(self.print()?)
    }

    /// Returns whether `presented` is the current token. If it is, replaces the token and prints the next link.
    pub fn redeem(&self, presented: &str) -> io::Result<bool> {
        let next_token = new_token()?;
        {
            let mut token = self.token.lock();
            if !tokens_match(presented, &token) {
                return Ok(false);
            }
            *token = next_token;
        }
        print_notice("a browser has used the link; to sign in another browser, open this new link");
        if let Err(error) = self.print() {
            tracing::error!("{error}");
        }
        Ok(true)
    }

    fn print(&self) -> Result<(), IoError> {
        print(format_args!("{}/?token={}", self.base_url, self.token.lock()))
    }
}

/// Whether a request is a `GET` that is not a prefetch. Only such a request may redeem a link, because a browser may
/// prefetch the link while the user is still typing it.
pub fn is_user_navigation(method: &Method, headers: &HeaderMap) -> bool {
    method == Method::GET && !headers.contains_key("sec-purpose")
}
