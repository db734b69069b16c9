//! Who makes a request. The list of allowed addresses is applied here, to every token of every kind.

use std::convert::Infallible;

use airlock_runtime::for_roost::entry::{cookies, secret};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};

use super::Roost;
use super::db::tokens::{self, Kind, Token};
use super::refusal::{Answer, Refusal};
use super::sign_in::Cookie;

const SIGNED_OUT: &str =
    "you are not signed in to the roost, or no longer; sign in again, in a terminal with `airlock login URL`";
const NOT_ENROLLED: &str =
    "the roost does not accept this wing's token; run `airlock wing unenroll`, and enrol again";
const MOST_COOKIES: usize = 4;

/// Someone at a browser or a terminal or, for `/mcp` alone, their MCP client.
#[derive(Clone)]
pub struct Person {
    pub email: String,
    pub token: Token,
}

pub struct WingToken(pub Token);

/// A browser's token is in two halves: a cookie that no script can read, and a secret that is sent to no other port.
pub fn join(cookie: &str, secret: &str) -> String {
    format!("{cookie}:{secret}")
}

pub fn identify(roost: &Roost, headers: &HeaderMap) -> Answer<Option<Token>> {
    let Some(secret) = secret(headers) else { return Ok(None) };
    let cookies = cookies(headers, &Cookie::Pass.name(roost, headers));
    for whole in
        cookies.iter().take(MOST_COOKIES).map(|cookie| join(cookie, secret)).chain([secret.to_owned()])
    {
        if let Some(token) = roost.db.read(|db| tokens::find(db, &whole))? {
            return Ok(token
                .email
                .as_deref()
                .is_none_or(|email| roost.config.allows(email))
                .then_some(token));
        }
    }
    Ok(None)
}

fn token(head: &Parts, kinds: &[Kind]) -> Option<Token> {
    head.extensions.get::<Option<Token>>()?.clone().filter(|token| kinds.contains(&token.kind))
}

pub fn signed_out(kind: Kind) -> Refusal {
    Refusal(StatusCode::UNAUTHORIZED, if kind == Kind::Wing { NOT_ENROLLED } else { SIGNED_OUT }.to_owned())
}

impl Person {
    pub fn of(head: &Parts, kinds: &[Kind]) -> Option<Self> {
        token(head, kinds).and_then(|token| Some(Self { email: token.email.clone()?, token }))
    }
}

impl<S: Sync> FromRequestParts<S> for Person {
    type Rejection = Refusal;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Answer<Self> {
        Self::of(head, &[Kind::Browser, Kind::Device]).ok_or_else(|| signed_out(Kind::Device))
    }
}

/// Only a person at a browser can approve a new token, so no token can prolong itself from a terminal.
pub struct AtBrowser(pub Person);

impl<S: Sync> FromRequestParts<S> for AtBrowser {
    type Rejection = Refusal;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Answer<Self> {
        Person::of(head, &[Kind::Browser]).map(Self).ok_or_else(|| signed_out(Kind::Browser))
    }
}

impl<S: Sync> FromRequestParts<S> for WingToken {
    type Rejection = Refusal;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Answer<Self> {
        token(head, &[Kind::Wing]).map(Self).ok_or_else(|| signed_out(Kind::Wing))
    }
}

impl Roost {
    /// Returns once `token` is revoked or `check` fails. Another process can change the database too, so it also asks at each heartbeat.
    pub(super) async fn watch(&self, token: &Token, check: impl Fn() -> Answer<()>) -> Answer<Infallible> {
        let mut changes = self.db.changes();
        loop {
            self.db
                .read(|db| tokens::is_live(db, &token.id))?
                .then_some(())
                .ok_or_else(|| signed_out(token.kind))?;
            check()?;
            tokio::time::timeout(self.config.heartbeat, changes.changed()).await.ok();
        }
    }
}
