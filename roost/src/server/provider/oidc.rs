//! OpenID Connect. The provider's keys are fetched at each sign-in, so it can change them at any time.

use airlock_proxy::Egress;
use futures_util::FutureExt;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreProviderMetadata, CoreUserInfoClaims,
};
use openidconnect::{
    AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndUserEmail, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, Scope, TokenResponse,
};
use url::Url;

use super::{Attempt, Outcome, Provider};
use crate::fetch::fetch;

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

type Fetching = futures_util::future::BoxFuture<'static, std::io::Result<openidconnect::HttpResponse>>;

fn http(egress: &Egress) -> impl Fn(openidconnect::HttpRequest) -> Fetching + use<> {
    let egress = egress.clone();
    move |request| {
        let egress = egress.clone();
        async move { fetch(&egress, request).await }.boxed()
    }
}

async fn discover(provider: &Provider, egress: &Egress, attempt: &Attempt) -> Outcome<Client> {
    let metadata =
        CoreProviderMetadata::discover_async(IssuerUrl::new(provider.issuer.clone())?, &http(egress)).await?;
    let methods = metadata.token_endpoint_auth_methods_supported();
    let takes_basic =
        methods.is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
    let (id, secret) =
        (ClientId::new(provider.client_id.clone()), ClientSecret::new(provider.client_secret.clone()));
    Ok(CoreClient::from_provider_metadata(metadata, id, Some(secret))
        .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
        .set_redirect_uri(RedirectUrl::new(attempt.callback.clone())?))
}

pub async fn begin(provider: &Provider, egress: &Egress, attempt: &Attempt) -> Outcome<Url> {
    let (state, nonce) = (CsrfToken::new(attempt.state.clone()), Nonce::new(attempt.nonce.clone()));
    let (address, ..) = discover(provider, egress, attempt)
        .await?
        .authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce)
        .add_scope(Scope::new("email".to_owned()))
        .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(
            attempt.verifier.clone(),
        )))
        .url();
    Ok(address)
}

pub async fn identify(
    provider: &Provider,
    egress: &Egress,
    attempt: &Attempt,
    code: String,
) -> Outcome<(String, Option<String>)> {
    let (client, http) = (discover(provider, egress, attempt).await?, http(egress));
    let exchange = client
        .exchange_code(AuthorizationCode::new(code))?
        .set_pkce_verifier(PkceCodeVerifier::new(attempt.verifier.clone()));
    let tokens = exchange.request_async(&http).await?;
    let id_token = tokens.id_token().ok_or("the provider has sent no ID token")?;
    let claims = id_token.claims(&client.id_token_verifier(), &Nonce::new(attempt.nonce.clone()))?;
    let verified = |email: Option<&EndUserEmail>, is_verified| {
        email.filter(|_| is_verified == Some(true)).map(|email| email.to_string())
    };
    // A provider may keep the address out of the ID token.
    let email = if claims.email_verified().is_some() {
        verified(claims.email(), claims.email_verified())
    } else {
        let asking = client.user_info(tokens.access_token().clone(), Some(claims.subject().clone()))?;
        let info: CoreUserInfoClaims = asking.request_async(&http).await?;
        verified(info.email(), info.email_verified())
    };
    Ok((claims.subject().to_string(), email))
}
