//! Keeps other users of the machine out.
//!
//! A link's token works once. The browser that brings it gets a cookie and a secret. Browsers send a cookie to every port of a
//! host, so it opens only the page's files. The secret is kept by the page, which no other port can read, and opens the rest.

use std::collections::VecDeque;
use std::io;

use airlock_base::output::{print, print_notice};
use airlock_base::random;
use axum::http::header::{AUTHORIZATION, COOKIE, SEC_WEBSOCKET_PROTOCOL};
use axum::http::{HeaderMap, Method};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use super::Address;
use crate::Error;

/// A WebSocket can carry no header of the page's, so the secret goes as a second subprotocol.
pub const SUBPROTOCOL: &str = "airlock.1";
const SECRET_PROTOCOL: &str = "secret.";
/// Past this, the oldest browser is signed out.
const MOST_BROWSERS: usize = 32;
const COOKIE_SECONDS: u32 = 365 * 24 * 3600;

pub struct Entry {
    pub link: OneTimeLink,
    cookie_name: String,
    browsers: Mutex<VecDeque<Browser>>,
}

/// The link that was printed last.
pub struct OneTimeLink {
    base: String,
    token: Mutex<String>,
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
pub fn is_same(given: &str, known: &str) -> bool {
    Sha256::digest(given) == Sha256::digest(known)
}

/// A page's secret, or another client's token.
pub fn secret(headers: &HeaderMap) -> Option<&str> {
    let text = |name| headers.get(name)?.to_str().ok();
    let as_protocol = || {
        text(SEC_WEBSOCKET_PROTOCOL)?.split(',').find_map(|word| word.trim().strip_prefix(SECRET_PROTOCOL))
    };
    text(AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer ")).or_else(as_protocol)
}

/// The values of the cookies called `name`.
pub fn cookies(headers: &HeaderMap, name: &str) -> Vec<String> {
    // Other servers on this host set cookies too, and those need not be text.
    let lines =
        Vec::from_iter(headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes())));
    let pairs = lines.iter().flat_map(|line| line.split(';')).filter_map(|pair| pair.trim().split_once('='));
    pairs.filter(|(found, _)| *found == name).map(|(_, value)| value.to_owned()).collect()
}

/// A browser that fetches a link while it is still being typed must not use it up.
pub fn is_visit(method: &Method, headers: &HeaderMap) -> bool {
    method == Method::GET && !headers.contains_key("sec-purpose")
}

impl OneTimeLink {
    pub fn new(base: String) -> io::Result<Self> {
        Ok(Self { base, token: Mutex::new(new_token()?) })
    }

    pub fn print_first(&self) -> Result<(), Error> {
        print_notice("open this link in your browser; it works once, and Ctrl+C stops the portal");
        self.print()
    }

    fn print(&self) -> Result<(), Error> {
        Ok(print(format_args!("{}/?token={}", self.base, self.token.lock()))?)
    }

    /// Uses up the token if it is right, and prints the next link.
    pub fn redeem(&self, given: &str) -> io::Result<bool> {
        let (next, mut token) = (new_token()?, self.token.lock());
        if !is_same(given, &token) {
            return Ok(false);
        }
        *token = next;
        drop(token);
        print_notice("a browser has used the link; for another browser, there is this one");
        self.print().unwrap_or_else(print_notice);
        Ok(true)
    }
}

impl Entry {
    pub fn new(scheme: &str, address: &Address) -> io::Result<Self> {
        Ok(Self {
            link: OneTimeLink::new(format!("{scheme}://{address}"))?,
            cookie_name: format!("airlock-{scheme}-{}", address.port),
            browsers: Mutex::default(),
        })
    }

    pub fn redeem(&self, given: &str) -> io::Result<Option<Pass>> {
        let (cookie, secret) = (new_token()?, new_token()?);
        if !self.link.redeem(given)? {
            return Ok(None);
        }
        let secure = if self.link.base.starts_with("https:") { "; Secure" } else { "" };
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
        let is_known =
            |value: &String| self.browsers.lock().iter().any(|browser| is_same(value, &browser.cookie));
        cookies(headers, &self.cookie_name).iter().any(is_known)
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
