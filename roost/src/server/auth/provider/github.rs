//! Sign-in with GitHub or GitHub Enterprise Server. A user is identified by the account's primary email address.

use std::io;

use airlock_proxy::Egress;
use axum::http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use axum::http::request::Builder;
use axum::http::{Request, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;
use url::form_urlencoded::Serializer;

use super::attempt::{Account, SignInAttempt};
use crate::server::auth::pkce;
use crate::server::config::{GITHUB_URL, Provider};
use crate::transport::http::fetch;

#[derive(Debug, thiserror::Error)]
pub enum GithubError {
    #[error(transparent)]
    InvalidRequest(#[from] axum::http::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("GitHub responded with {0}")]
    Status(StatusCode),
    #[error(transparent)]
    InvalidResponse(#[from] serde_json::Error),
    /// Holds GitHub's error code.
    #[error("GitHub rejected the authorization code ({0})")]
    CodeRejected(String),
}

#[derive(Deserialize)]
struct TokenResponse {
    access_token: Option<String>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct GithubUser {
    id: u64,
}

#[derive(Deserialize)]
struct GithubEmail {
    email: String,
    primary: bool,
    verified: bool,
}

pub fn authorization_url(provider: &Provider, attempt: &SignInAttempt) -> Result<Url, url::ParseError> {
    let parameters = [
        ("client_id", provider.client_id.as_str()),
        ("redirect_uri", &attempt.redirect_uri),
        ("scope", "user:email"),
        ("state", &attempt.state),
        ("code_challenge", &pkce::challenge(&attempt.pkce_verifier)),
        ("code_challenge_method", "S256"),
    ];
    Url::parse_with_params(&format!("{}/login/oauth/authorize", provider.issuer), parameters)
}

pub async fn fetch_account(
    provider: &Provider,
    egress: &Egress,
    attempt: &SignInAttempt,
    code: &str,
) -> Result<Account, GithubError> {
    let authorization = format!("Bearer {}", exchange_code(provider, egress, attempt, code).await?);
    let api_url = if provider.issuer == GITHUB_URL {
        "https://api.github.com".to_owned()
    } else {
        format!("{}/api/v3", provider.issuer)
    };
    let get = |path| Request::get(format!("{api_url}{path}")).header(AUTHORIZATION, &authorization);
    let user: GithubUser = fetch_json(egress, get("/user"), String::new()).await?;
    let emails: Vec<GithubEmail> =
        fetch_json(egress, get("/user/emails?per_page=100"), String::new()).await?;
    let primary = emails.into_iter().find(|entry| entry.primary && entry.verified);
    Ok(Account { subject: user.id.to_string(), verified_email: primary.map(|entry| entry.email) })
}

/// Returns an access token.
async fn exchange_code(
    provider: &Provider,
    egress: &Egress,
    attempt: &SignInAttempt,
    code: &str,
) -> Result<String, GithubError> {
    let form = Serializer::new(String::new())
        .append_pair("client_id", &provider.client_id)
        .append_pair("client_secret", &provider.client_secret)
        .append_pair("code", code)
        .append_pair("code_verifier", &attempt.pkce_verifier)
        .append_pair("redirect_uri", &attempt.redirect_uri)
        .finish();
    let request = Request::post(format!("{}/login/oauth/access_token", provider.issuer))
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    let TokenResponse { access_token, error } = fetch_json(egress, request, form).await?;
    access_token.ok_or_else(|| GithubError::CodeRejected(error.unwrap_or_default()))
}

async fn fetch_json<T: DeserializeOwned>(
    egress: &Egress,
    request: Builder,
    body: String,
) -> Result<T, GithubError> {
    let request = request.header(ACCEPT, "application/json").body(body.into_bytes())?;
    let response = fetch(egress, request).await?;
    if !response.status().is_success() {
        return Err(GithubError::Status(response.status()));
    }
    Ok(serde_json::from_slice(response.body())?)
}
