//! Keeps other users of the machine out.
//!
//! A link's token works once. The browser that brings it gets a cookie and a secret. Browsers send a cookie to every port of a
//! host, so it opens only the page's files. The secret is kept by the page, which no other port can read, and opens the rest.

use std::collections::VecDeque;
use std::io;

use axum::http::HeaderMap;
use axum::http::header::COOKIE;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use super::Address;
use crate::Error;
use crate::output::{print, say};
use crate::remote::random;

/// Past this, the oldest browser is signed out.
const MOST_BROWSERS: usize = 32;
const COOKIE_SECONDS: u32 = 365 * 24 * 3600;

pub struct Entry {
    base: String,
    cookie_name: String,
    token: Mutex<String>,
    browsers: Mutex<VecDeque<Browser>>,
}

struct Browser {
    cookie: String,
    secret: String,
    /// Dropping it closes the browser's channels.
    present: watch::Sender<()>,
}

/// What a browser gets for a token.
pub struct Pass {
    pub set_cookie: String,
    pub secret: String,
}

pub fn new_token() -> io::Result<String> {
    random::<24>().map(hex::encode)
}

/// How long this takes says nothing of how much was right.
fn is_same(given: &str, known: &str) -> bool {
    Sha256::digest(given) == Sha256::digest(known)
}

impl Entry {
    pub fn new(scheme: &str, address: &Address) -> io::Result<Self> {
        Ok(Self {
            base: format!("{scheme}://{address}"),
            cookie_name: format!("airlock-{scheme}-{}", address.port),
            token: Mutex::new(new_token()?),
            browsers: Mutex::default(),
        })
    }

    pub fn print_first_link(&self) -> Result<(), Error> {
        say("open this link in your browser; it works once, and Ctrl+C stops the portal");
        self.print_link()
    }

    fn print_link(&self) -> Result<(), Error> {
        print(format_args!("{}/?token={}", self.base, self.token.lock()))
    }

    /// Uses up the token if it is right, and prints the next link.
    pub fn redeem(&self, given: &str) -> io::Result<Option<Pass>> {
        let (cookie, secret, next) = (new_token()?, new_token()?, new_token()?);
        let mut token = self.token.lock();
        if !is_same(given, &token) {
            return Ok(None);
        }
        *token = next;
        drop(token);
        say("a browser has used the link; for another browser, there is this one");
        self.print_link().unwrap_or_else(say);
        let secure = if self.base.starts_with("https:") { "; Secure" } else { "" };
        let set_cookie = format!(
            "{}={cookie}; Path=/; Max-Age={COOKIE_SECONDS}; HttpOnly; SameSite=Strict{secure}",
            self.cookie_name
        );
        let mut browsers = self.browsers.lock();
        browsers.truncate(MOST_BROWSERS - 1);
        browsers.push_front(Browser { cookie, secret: secret.clone(), present: watch::Sender::new(()) });
        Ok(Some(Pass { set_cookie, secret }))
    }

    pub fn has_cookie(&self, headers: &HeaderMap) -> bool {
        // Other servers on this host set cookies too, and those need not be text.
        let lines = headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let is_known = |pair: &str| {
            let value = pair.trim().split_once('=').filter(|(name, _)| *name == self.cookie_name);
            value.is_some_and(|(_, value)| {
                self.browsers.lock().iter().any(|browser| is_same(value, &browser.cookie))
            })
        };
        lines.into_iter().any(|line| line.split(';').any(is_known))
    }

    /// If the secret is a browser's, what closes when that is signed out.
    pub fn presence(&self, secret: &str) -> Option<watch::Receiver<()>> {
        self.browsers
            .lock()
            .iter()
            .find(|browser| is_same(secret, &browser.secret))
            .map(|browser| browser.present.subscribe())
    }

    pub fn sign_out(&self, secret: &str) {
        self.browsers.lock().retain(|browser| !is_same(secret, &browser.secret));
    }
}
