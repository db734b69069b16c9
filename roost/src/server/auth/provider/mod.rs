//! Sign-in with an identity provider, by OAuth's authorization code flow with PKCE.

mod attempt;
mod github;
mod oidc;

use std::error::Error;

use airlock_proxy::Egress;
use tracing::warn;
use url::Url;

pub use self::attempt::{Account, SignInAttempt};
use crate::server::config::{Provider, ProviderKind};
use crate::server::http_error::{HttpError, HttpResult};

/// Returns the provider's URL to which the browser is redirected.
pub async fn authorization_url(
    provider: &Provider,
    egress: &Egress,
    attempt: &SignInAttempt,
) -> HttpResult<Url> {
    match provider.kind {
        ProviderKind::Oidc => oidc::authorization_url(provider, egress, attempt)
            .await
            .map_err(|error| log_failure(provider, &error)),
        ProviderKind::Github => {
            github::authorization_url(provider, attempt).map_err(|error| log_failure(provider, &error))
        }
    }
}

/// Exchanges the authorization code, and returns the account that has signed in.
pub async fn fetch_account(
    provider: &Provider,
    egress: &Egress,
    attempt: &SignInAttempt,
    code: &str,
) -> HttpResult<Account> {
    match provider.kind {
        ProviderKind::Oidc => oidc::fetch_account(provider, egress, attempt, code)
            .await
            .map_err(|error| log_failure(provider, &error)),
        ProviderKind::Github => github::fetch_account(provider, egress, attempt, code)
            .await
            .map_err(|error| log_failure(provider, &error)),
    }
}

/// Logs `error` and its causes for the operator. The returned error, which the user sees, has no details.
fn log_failure(provider: &Provider, error: &dyn Error) -> HttpError {
    let mut messages = vec![error.to_string()];
    let mut source = error.source();
    while let Some(cause) = source {
        messages.push(cause.to_string());
        source = cause.source();
    }
    warn!("a sign-in with {} has failed: {}", provider.issuer, messages.join(": "));
    HttpError::ProviderFailed { issuer: provider.issuer.clone() }
}
