//! The page, and how a browser comes by its token: from a provider, or from a single-user roost's link.

use std::sync::Arc;

use airlock_base::output::print_notice;
use airlock_daemon::access::parse_email;
use airlock_remote::portal::entry::{Pass, cookies, is_same, is_visit, new_token};
use airlock_remote::portal::guard::{Origin, only};
use airlock_remote::portal::page;
use axum::extract::{Path, Query, State};
use axum::http::header::{HOST, SET_COOKIE};
use axum::http::{HeaderMap, Method};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde::Deserialize;

use super::db::accounts;
use super::db::tokens::{self, Kind, plain};
use super::door::Client;
use super::provider::{Attempt, Provider};
use super::refusal::{Answer, absent, forbidden, unfit};
use super::{Roost, SINGLE_USER, Shared, holder};

const ATTEMPT_SECONDS: u32 = 600;

#[derive(Clone, Copy)]
pub enum Cookie {
    Pass,
    /// All that there is of a sign-in that is under way, so a stranger can fill no table.
    Attempt,
}

#[derive(Deserialize)]
struct Parameters {
    token: Option<String>,
    next: Option<String>,
    code: Option<String>,
    state: Option<String>,
    error: Option<String>,
}

impl Cookie {
    /// With the prefix, no other host of the same site can set it. Without, it is told from that of a roost on another port.
    pub fn name(self, roost: &Roost, headers: &HeaderMap) -> String {
        let name = if let Self::Pass = self { "roost" } else { "roost-sign-in" };
        let port = only(headers, HOST)
            .and_then(|host| host.rsplit(':').next()?.parse::<u16>().ok())
            .unwrap_or_default();
        let is_secure = roost.config.url.as_deref().unwrap_or(roost.scheme).starts_with("https");
        format!("{}{name}-{port}", if is_secure { "__Host-" } else { "" })
    }

    fn set(self, roost: &Roost, headers: &HeaderMap, value: &str, seconds: u32) -> String {
        let name = self.name(roost, headers);
        let secure = if name.starts_with("__Host-") { "; Secure" } else { "" };
        format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
    }
}

pub fn routes() -> Router<Arc<Roost>> {
    ["/", "/wing/{name}", "/device", "/oauth/authorize"]
        .into_iter()
        .fold(Router::new(), |pages, path| pages.route(path, get(index)))
        .route("/auth/providers", get(providers))
        .route("/auth/start/{provider}", get(start))
        .route("/auth/callback/{provider}", get(finish))
}

async fn index(
    State(roost): Shared,
    Extension(client): Extension<Client>,
    method: Method,
    Query(given): Query<Parameters>,
    headers: HeaderMap,
) -> Answer<Response> {
    let token = given.token.filter(|_| is_visit(&method, &headers));
    let is_redeemed =
        roost.link.as_ref().zip(token).map_or(Ok(false), |(link, token)| link.redeem(&token))?;
    let pass = if is_redeemed { Some(admit(&roost, &headers, SINGLE_USER, client).await?) } else { None };
    Ok(page::index(pass, Some(if is_redeemed { "/" } else { "" }))?)
}

async fn admit(roost: &Roost, headers: &HeaderMap, email: &str, Client(address): Client) -> Answer<Pass> {
    let (cookie, secret) = (new_token()?, new_token()?);
    let log_line = format!("{email} has signed in from {address}");
    let (email, token) = (email.to_owned(), holder::join(&cookie, &secret));
    let issuing = roost.db.write_logged(log_line, move |db| {
        tokens::issue(db, Kind::Browser, Some(&email), &address.to_string(), &token)
    });
    issuing.await?;
    Ok(Pass {
        set_cookie: Cookie::Pass.set(
            roost,
            headers,
            &cookie,
            Kind::Browser.lifetime_seconds().unwrap_or_default(),
        ),
        secret,
    })
}

async fn providers(State(roost): Shared) -> Json<Vec<&'static str>> {
    Json(roost.config.providers.iter().map(|provider| provider.kind.name()).collect())
}

fn provider<'a>(roost: &'a Roost, name: &str) -> Answer<&'a Provider> {
    let found = roost.config.providers.iter().find(|provider| provider.kind.name() == name);
    found.ok_or_else(|| absent("this roost has no such provider; sign in from its first page"))
}

async fn start(
    State(roost): Shared,
    Extension(Origin(origin)): Extension<Origin>,
    Path(name): Path<String>,
    Query(given): Query<Parameters>,
    headers: HeaderMap,
) -> Answer<Response> {
    let (provider, seed) = (provider(&roost, &name)?, new_token()?);
    let address = provider.begin(&roost.egress, &Attempt::new(&origin, provider, &seed)).await?;
    let next =
        url::form_urlencoded::byte_serialize(given.next.unwrap_or_default().as_bytes()).collect::<String>();
    let cookie = Cookie::Attempt.set(&roost, &headers, &format!("{seed}={next}"), ATTEMPT_SECONDS);
    Ok(([(SET_COOKIE, cookie)], Redirect::to(address.as_str())).into_response())
}

async fn finish(
    State(roost): Shared,
    Extension(Origin(origin)): Extension<Origin>,
    Extension(client): Extension<Client>,
    Path(name): Path<String>,
    Query(given): Query<Parameters>,
    headers: HeaderMap,
) -> Answer<Response> {
    let (provider, cookies) =
        (provider(&roost, &name)?, cookies(&headers, &Cookie::Attempt.name(&roost, &headers)));
    let (attempt, next) = cookies
        .iter()
        .filter_map(|cookie| url::form_urlencoded::parse(cookie.as_bytes()).next())
        .map(|(seed, next)| (Attempt::new(&origin, provider, &seed), next))
        .find(|(attempt, _)| given.state.as_ref().is_some_and(|state| is_same(state, &attempt.state)))
        .ok_or_else(|| {
            unfit(format!(
                "this browser has not begun that sign-in, or it has expired; start again at {origin}"
            ))
        })?;
    let declined = || {
        forbidden(format!(
            "the provider has not signed you in ({}); start again at {origin}",
            plain(&given.error.unwrap_or_default())
        ))
    };
    let (subject, email) =
        provider.identify(&roost.egress, &attempt, given.code.ok_or_else(declined)?).await?;
    let email = email.ok_or_else(|| {
        forbidden("the provider has verified no email address of yours; verify one there, and sign in again")
    })?;
    let email = parse_email(&email).map_err(forbidden)?;
    if !roost.config.allows(&email) {
        print_notice(format_args!("{email} is not allowed to sign in"));
        return Err(forbidden(format!("{email} may not use this roost; ask its operator")));
    }
    let (account, issuer) = (email.clone(), provider.issuer.clone());
    roost.db.write(move |db| accounts::sign_in(db, &account, &issuer, &subject)).await?;
    let page = page::index(
        Some(admit(&roost, &headers, &email, client).await?),
        Some(if next.starts_with('/') { &next } else { "/" }),
    )?;
    Ok((AppendHeaders([(SET_COOKIE, Cookie::Attempt.set(&roost, &headers, "", 0))]), page).into_response())
}
