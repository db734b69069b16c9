//! GitHub, and GitHub Enterprise Server. The address is the account's primary one.

use airlock_proxy::Egress;
use axum::http::Request;
use axum::http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use axum::http::request::Builder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;
use url::form_urlencoded::Serializer;

use super::{Attempt, Outcome, Provider};
use crate::fetch::fetch;
use crate::server::oauth::challenge_of;

#[derive(Deserialize)]
struct Exchanged {
    access_token: Option<String>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct User {
    id: u64,
}

#[derive(Deserialize)]
struct Email {
    email: String,
    primary: bool,
    verified: bool,
}

pub fn begin(provider: &Provider, attempt: &Attempt) -> Outcome<Url> {
    let parameters = [
        ("client_id", &*provider.client_id),
        ("redirect_uri", &attempt.callback),
        ("scope", "user:email"),
        ("state", &attempt.state),
        ("code_challenge", &challenge_of(&attempt.verifier)),
        ("code_challenge_method", "S256"),
    ];
    Ok(Url::parse_with_params(&format!("{}/login/oauth/authorize", provider.issuer), parameters)?)
}

pub async fn identify(
    provider: &Provider,
    egress: &Egress,
    attempt: &Attempt,
    code: &str,
) -> Outcome<(String, Option<String>)> {
    let Provider { issuer, client_id, client_secret, .. } = provider;
    let fields = [
        ("client_id", &**client_id),
        ("client_secret", client_secret),
        ("code", code),
        ("code_verifier", &attempt.verifier),
        ("redirect_uri", &attempt.callback),
    ];
    let exchange = Request::post(format!("{issuer}/login/oauth/access_token"))
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    let form = Serializer::new(String::new()).extend_pairs(fields).finish();
    let Exchanged { access_token, error } = ask(egress, exchange, form).await?;
    let bearer = format!("Bearer {}", access_token.ok_or_else(|| error.unwrap_or_default())?);
    let api = if issuer == "https://github.com" {
        "https://api.github.com".to_owned()
    } else {
        format!("{issuer}/api/v3")
    };
    let get = |path| Request::get(format!("{api}{path}")).header(AUTHORIZATION, &bearer);
    let User { id } = ask(egress, get("/user"), String::new()).await?;
    let emails: Vec<Email> = ask(egress, get("/user/emails?per_page=100"), String::new()).await?;
    Ok((
        id.to_string(),
        emails.into_iter().find(|found| found.primary && found.verified).map(|found| found.email),
    ))
}

async fn ask<T: DeserializeOwned>(egress: &Egress, request: Builder, body: String) -> Outcome<T> {
    let answer = fetch(egress, request.header(ACCEPT, "application/json").body(body.into_bytes())?).await?;
    if !answer.status().is_success() {
        return Err(format!("it answers {}", answer.status()).into());
    }
    Ok(serde_json::from_slice(answer.body())?)
}
