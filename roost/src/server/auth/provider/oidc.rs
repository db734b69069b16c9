//! Sign-in with OpenID Connect. The provider's keys are fetched for each sign-in, so the provider can rotate them at
//! any time.

use std::io;

use airlock_proxy::Egress;
use futures_util::future::BoxFuture;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreErrorResponseType, CoreProviderMetadata,
    CoreUserInfoClaims,
};
use openidconnect::{
    AuthType, AuthorizationCode, ClaimsVerificationError, ClientId, ClientSecret, ConfigurationError,
    CsrfToken, DiscoveryError, EndUserEmail, EndpointMaybeSet, EndpointNotSet, EndpointSet, HttpRequest,
    HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl,
    RequestTokenError, Scope, StandardErrorResponse, TokenResponse, UserInfoError,
};
use url::Url;

use super::attempt::{Account, SignInAttempt};
use crate::server::config::Provider;
use crate::transport::http::fetch;

#[derive(Debug, thiserror::Error)]
pub enum OidcError {
    #[error(transparent)]
    InvalidUrl(#[from] url::ParseError),
    #[error(transparent)]
    Discovery(#[from] DiscoveryError<io::Error>),
    #[error(transparent)]
    MissingEndpoint(#[from] ConfigurationError),
    #[error(transparent)]
    CodeExchange(#[from] RequestTokenError<io::Error, StandardErrorResponse<CoreErrorResponseType>>),
    #[error("the provider did not send an ID token")]
    NoIdToken,
    #[error(transparent)]
    InvalidIdToken(#[from] ClaimsVerificationError),
    #[error(transparent)]
    UserInfo(#[from] UserInfoError<io::Error>),
}

/// A client with the endpoints that discovery yields: authorization, and perhaps token and user info.
type DiscoveredClient = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

pub async fn authorization_url(
    provider: &Provider,
    egress: &Egress,
    attempt: &SignInAttempt,
) -> Result<Url, OidcError> {
    let client = discover(provider, egress, attempt).await?;
    let state = CsrfToken::new(attempt.state.clone());
    let nonce = Nonce::new(attempt.nonce.clone());
    let verifier = PkceCodeVerifier::new(attempt.pkce_verifier.clone());
    let (url, ..) = client
        .authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce)
        .add_scope(Scope::new("email".to_owned()))
        .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&verifier))
        .url();
    Ok(url)
}

pub async fn fetch_account(
    provider: &Provider,
    egress: &Egress,
    attempt: &SignInAttempt,
    code: &str,
) -> Result<Account, OidcError> {
    let client = discover(provider, egress, attempt).await?;
    let http = http_client(egress);
    let tokens = client
        .exchange_code(AuthorizationCode::new(code.to_owned()))?
        .set_pkce_verifier(PkceCodeVerifier::new(attempt.pkce_verifier.clone()))
        .request_async(&http)
        .await?;
    let id_token = tokens.id_token().ok_or(OidcError::NoIdToken)?;
    let claims = id_token.claims(&client.id_token_verifier(), &Nonce::new(attempt.nonce.clone()))?;
    let verified_email = if claims.email_verified().is_some() {
        email_if_verified(claims.email(), claims.email_verified())
    } else {
        // A provider may leave the email address out of the ID token, and return it only as user info.
        let request = client.user_info(tokens.access_token().clone(), Some(claims.subject().clone()))?;
        let user_info: CoreUserInfoClaims = request.request_async(&http).await?;
        email_if_verified(user_info.email(), user_info.email_verified())
    };
    Ok(Account { subject: claims.subject().to_string(), verified_email })
}

fn email_if_verified(email: Option<&EndUserEmail>, is_verified: Option<bool>) -> Option<String> {
    match (email, is_verified) {
        (Some(email), Some(true)) => Some(email.to_string()),
        _ => None,
    }
}

async fn discover(
    provider: &Provider,
    egress: &Egress,
    attempt: &SignInAttempt,
) -> Result<DiscoveredClient, OidcError> {
    let issuer = IssuerUrl::new(provider.issuer.clone())?;
    let metadata = CoreProviderMetadata::discover_async(issuer, &http_client(egress)).await?;
    let auth_type = match metadata.token_endpoint_auth_methods_supported() {
        Some(methods) if !methods.contains(&CoreClientAuthMethod::ClientSecretBasic) => AuthType::RequestBody,
        _ => AuthType::BasicAuth,
    };
    let client_id = ClientId::new(provider.client_id.clone());
    let client_secret = ClientSecret::new(provider.client_secret.clone());
    Ok(CoreClient::from_provider_metadata(metadata, client_id, Some(client_secret))
        .set_auth_type(auth_type)
        .set_redirect_uri(RedirectUrl::new(attempt.redirect_uri.clone())?))
}

/// Adapts [`fetch`] to the interface that the `openidconnect` crate expects of an HTTP client.
fn http_client(
    egress: &Egress,
) -> impl Fn(HttpRequest) -> BoxFuture<'static, io::Result<HttpResponse>> + use<> {
    let egress = egress.clone();
    move |request| {
        let egress = egress.clone();
        Box::pin(async move { fetch(&egress, request).await })
    }
}
