//! Who makes a request. The list of allowed addresses is applied here, to every token of every kind.

use std::pin::pin;

use airlock_remote::portal::entry::{cookies, secret};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use futures_util::FutureExt;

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

pub async fn identify(roost: &Roost, headers: &HeaderMap) -> Answer<Option<Token>> {
    let Some(secret) = secret(headers) else { return Ok(None) };
    let cookies = cookies(headers, &Cookie::Pass.name(roost, headers));
    let mut candidates = Vec::from_iter(cookies.iter().take(MOST_COOKIES).map(|cookie| join(cookie, secret)));
    candidates.push(secret.to_owned());
    for whole in candidates {
        if let Some(token) = roost.db.read(move |db| tokens::find(db, &whole)).await? {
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
    /// Does `work` until `token` is revoked or `check` fails. Both are tested first, after each change, and at
    /// each heartbeat, because another process can change the database too. `work` pauses during a test, so
    /// a slow database does not prolong access that was revoked.
    pub(super) async fn while_valid<T, C: Future<Output = Answer<()>>>(
        &self,
        token: &Token,
        check: impl Fn() -> C,
        work: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        let (mut changes, mut work) = (self.db.changes(), pin!(work));
        loop {
            let id = token.id.clone();
            if !self.db.read(move |db| tokens::is_live(db, &id)).await? {
                return Err(signed_out(token.kind).into());
            }
            check().await?;
            // Otherwise a steady stream of changes would keep `work` from ever running.
            if let Some(done) = work.as_mut().now_or_never() {
                return done;
            }
            tokio::select! {
                biased;
                _ = tokio::time::timeout(self.config.heartbeat, changes.changed()) => {}
                done = &mut work => return done,
            }
        }
    }
}
