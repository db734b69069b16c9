//! The roost's web page, and the two ways in which a browser signs in: with a provider, or with the one-time link of a
//! single-user roost.

use std::sync::Arc;

use airlock_daemon::access::parse_email;
use airlock_remote::portal::credentials::{BrowserCredentials, new_token, tokens_match};
use airlock_remote::portal::origin::Origin;
use airlock_remote::portal::{is_user_navigation, page};
use axum::extract::{Path, Query, State};
use axum::http::header::SET_COOKIE;
use axum::http::{HeaderMap, Method};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use rusqlite::Connection;
use serde::Deserialize;
use tracing::warn;
use url::form_urlencoded;

use super::cookies::Cookie;
use super::identity::browser_secret;
use super::provider::{self, Account, SignInAttempt};
use crate::server::config::{Provider, SINGLE_USER_EMAIL};
use crate::server::db::accounts;
use crate::server::db::tokens::{self, TokenKind, sanitize_label};
use crate::server::http_error::{HttpError, HttpResult};
use crate::server::state::{ClientAddress, Roost, RoostState};

const SIGN_IN_COOKIE_SECONDS: u32 = 600;

#[derive(Deserialize)]
struct PageQuery {
    /// The secret of a one-time link.
    token: Option<String>,
}

#[derive(Deserialize)]
struct StartQuery {
    /// The path to return to after the sign-in.
    #[serde(default)]
    next: String,
}

#[derive(Deserialize)]
struct CallbackQuery {
    code: Option<String>,
    state: Option<String>,
    #[serde(default)]
    error: String,
}

pub fn routes() -> Router<Arc<Roost>> {
    Router::new()
        .route("/", get(serve_page))
        .route("/wing/{name}", get(serve_page))
        .route("/device", get(serve_page))
        .route("/oauth/authorize", get(serve_page))
        .route("/auth/providers", get(list_providers))
        .route("/auth/start/{provider}", get(start_sign_in))
        .route("/auth/callback/{provider}", get(finish_sign_in))
}

/// Also signs the browser in, if the request is a visit to a single-user roost's one-time link.
async fn serve_page(
    State(roost): RoostState,
    Extension(client): Extension<ClientAddress>,
    method: Method,
    Query(query): Query<PageQuery>,
    headers: HeaderMap,
) -> HttpResult<Response> {
    if let (Some(link), Some(link_secret)) = (&roost.sign_in_link, query.token)
        && is_user_navigation(&method, &headers)
        && link.redeem(&link_secret)?
    {
        let credentials = issue_browser_token(&roost, &headers, SINGLE_USER_EMAIL.to_owned(), client).await?;
        return Ok(page::index(Some(credentials), Some("/"))?);
    }
    // With an empty path, the page stays at its current address.
    Ok(page::index(None, Some(""))?)
}

async fn list_providers(State(roost): RoostState) -> Json<Vec<&'static str>> {
    Json(roost.config.providers.iter().map(|provider| provider.kind.name()).collect())
}

/// Redirects the browser to the provider. The sign-in cookie is `SEED=NEXT`, in form encoding.
async fn start_sign_in(
    State(roost): RoostState,
    Extension(Origin(origin)): Extension<Origin>,
    Path(provider_name): Path<String>,
    Query(query): Query<StartQuery>,
    headers: HeaderMap,
) -> HttpResult<Response> {
    let provider = find_provider(&roost, &provider_name)?;
    let seed = new_token()?;
    let attempt = SignInAttempt::new(&origin, provider, &seed);
    let url = provider::authorization_url(provider, &roost.egress, &attempt).await?;
    let next: String = form_urlencoded::byte_serialize(query.next.as_bytes()).collect();
    let cookie =
        Cookie::sign_in(&roost, &headers).set_header(&format!("{seed}={next}"), SIGN_IN_COOKIE_SECONDS);
    Ok(([(SET_COOKIE, cookie)], Redirect::to(url.as_str())).into_response())
}

/// Handles the provider's redirect back to the roost.
async fn finish_sign_in(
    State(roost): RoostState,
    Extension(Origin(origin)): Extension<Origin>,
    Extension(client): Extension<ClientAddress>,
    Path(provider_name): Path<String>,
    Query(query): Query<CallbackQuery>,
    headers: HeaderMap,
) -> HttpResult<Response> {
    let provider = find_provider(&roost, &provider_name)?;
    let cookie = Cookie::sign_in(&roost, &headers);
    let resumed =
        query.state.and_then(|state| resume_attempt(&origin, provider, &cookie.values(&headers), &state));
    let Some((attempt, next)) = resumed else { return Err(HttpError::UnknownSignIn { origin }) };
    let Some(code) = query.code else {
        return Err(HttpError::ProviderDenied { reason: sanitize_label(&query.error), origin });
    };
    let account = provider::fetch_account(provider, &roost.egress, &attempt, &code).await?;
    let email = authorize_account(&roost, provider, account).await?;
    let credentials = issue_browser_token(&roost, &headers, email, client).await?;
    let next = if next.starts_with('/') { &next } else { "/" };
    let page = page::index(Some(credentials), Some(next))?;
    Ok((AppendHeaders([(SET_COOKIE, cookie.delete_header())]), page).into_response())
}

fn find_provider<'a>(roost: &'a Roost, name: &str) -> HttpResult<&'a Provider> {
    let providers = &roost.config.providers;
    providers.iter().find(|provider| provider.kind.name() == name).ok_or(HttpError::NoSuchProvider)
}

/// Finds the sign-in cookie that matches the OAuth parameter `state`. Returns its attempt, and the path to return to.
fn resume_attempt(
    origin: &str,
    provider: &Provider,
    cookie_values: &[String],
    state: &str,
) -> Option<(SignInAttempt, String)> {
    for value in cookie_values {
        let Some((seed, next)) = form_urlencoded::parse(value.as_bytes()).next() else { continue };
        let attempt = SignInAttempt::new(origin, provider, &seed);
        if tokens_match(state, &attempt.state) {
            return Some((attempt, next.into_owned()));
        }
    }
    None
}

/// Checks that the provider's account may use the roost, and returns the account's email address.
async fn authorize_account(roost: &Roost, provider: &Provider, account: Account) -> HttpResult<String> {
    let email = account.verified_email.ok_or(HttpError::NoVerifiedEmail)?;
    let email = parse_email(&email).map_err(HttpError::InvalidProviderEmail)?;
    if !roost.config.allows_user(&email) {
        warn!("{email} is not allowed to sign in");
        return Err(HttpError::UserNotAllowed { email });
    }
    let issuer = provider.issuer.clone();
    let transaction = move |db: &Connection| {
        accounts::bind_or_verify(db, &email, &issuer, &account.subject)?;
        Ok(email)
    };
    Ok(roost.db.write(transaction).await?)
}

async fn issue_browser_token(
    roost: &Roost,
    headers: &HeaderMap,
    email: String,
    ClientAddress(address): ClientAddress,
) -> HttpResult<BrowserCredentials> {
    let cookie_secret = new_token()?;
    let page_secret = new_token()?;
    let secret = browser_secret(&cookie_secret, &page_secret);
    let log_line = format!("{email} has signed in from {address}");
    let transaction = move |db: &Connection| {
        tokens::issue(db, TokenKind::Browser, Some(&email), &address.to_string(), &secret)
    };
    roost.db.write_logged(log_line, transaction).await?;
    let max_age_seconds = TokenKind::Browser.lifetime_seconds().unwrap_or_default();
    let set_cookie = Cookie::token(roost, headers).set_header(&cookie_secret, max_age_seconds);
    Ok(BrowserCredentials { set_cookie, secret: page_secret })
}
