//! The OAuth server from which MCP clients get their tokens for `/mcp`. It supports dynamic client registration, the
//! authorization code flow with PKCE, and refresh tokens.

use std::sync::Arc;

use airlock_remote::portal::credentials::{new_token, tokens_match};
use airlock_remote::portal::origin::Origin;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Form, Json, Router};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tracing::info;
use url::Url;

use super::identity::BrowserUser;
use super::pkce;
use crate::server::db::tokens::{self, ACCESS_TOKEN_SECONDS, OAuthTokens, sanitize_label};
use crate::server::http_error::{HttpError, HttpResult};
use crate::server::state::{PendingAuthorization, Roost, RoostState};
use crate::transport::safe_url::{UrlError, parse_url};

pub const RESOURCE_METADATA_PATH: &str = "/.well-known/oauth-protected-resource/mcp";
const MAX_CLIENT_ID_LEN: usize = 1024;
const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];

/// A client's registration. The roost does not store it: the client's id is the registration itself, encoded. That is
/// safe because anyone may register, and only a user's consent gives a client access.
#[derive(Serialize, Deserialize)]
struct ClientMetadata {
    #[serde(default)]
    client_name: String,
    redirect_uris: Vec<String>,
}

#[derive(Deserialize)]
struct AuthorizationRequest {
    response_type: String,
    client_id: String,
    redirect_uri: String,
    code_challenge: String,
    code_challenge_method: String,
    state: Option<String>,
    resource: Option<String>,
}

/// The client of an [`AuthorizationRequest`] that has passed validation.
struct ValidatedClient {
    /// The name that the client gave itself, sanitized.
    name: String,
    redirect_url: Url,
}

#[derive(Deserialize)]
struct TokenRequest {
    grant_type: String,
    client_id: Option<String>,
    code: Option<String>,
    code_verifier: Option<String>,
    redirect_uri: Option<String>,
    refresh_token: Option<String>,
}

/// An error that is sent as JSON, in the format that OAuth clients parse.
#[derive(Debug, thiserror::Error)]
enum OAuthError {
    #[error(transparent)]
    InvalidRedirectUri(#[from] UrlError),
    #[error("give a short name, and at least one and at most a few redirect_uris")]
    InvalidClientMetadata,
    #[error("send an authorization code or a refresh token")]
    UnsupportedGrantType,
    #[error("the code or refresh token is wrong, used or expired; sign in again")]
    InvalidGrant,
}

impl IntoResponse for OAuthError {
    fn into_response(self) -> Response {
        let code = match self {
            Self::InvalidRedirectUri(_) => "invalid_redirect_uri",
            Self::InvalidClientMetadata => "invalid_client_metadata",
            Self::UnsupportedGrantType => "unsupported_grant_type",
            Self::InvalidGrant => "invalid_grant",
        };
        let body = json!({"error": code, "error_description": self.to_string()});
        (StatusCode::BAD_REQUEST, Json(body)).into_response()
    }
}

pub fn routes() -> Router<Arc<Roost>> {
    Router::new()
        .route("/.well-known/oauth-authorization-server", get(server_metadata))
        .route("/.well-known/oauth-protected-resource", get(resource_metadata))
        .route(RESOURCE_METADATA_PATH, get(resource_metadata))
        .route("/oauth/register", post(register_client))
        .route("/oauth/token", post(issue_tokens))
        .route("/api/consent", get(consent_details).post(give_consent))
}

async fn server_metadata(Extension(Origin(origin)): Extension<Origin>) -> Json<Value> {
    Json(json!({
        "issuer": origin,
        "authorization_endpoint": format!("{origin}/oauth/authorize"),
        "token_endpoint": format!("{origin}/oauth/token"),
        "registration_endpoint": format!("{origin}/oauth/register"),
        "response_types_supported": ["code"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
        "authorization_response_iss_parameter_supported": true,
    }))
}

async fn resource_metadata(Extension(Origin(origin)): Extension<Origin>) -> Json<Value> {
    Json(json!({
        "resource": format!("{origin}/mcp"),
        "authorization_servers": [origin],
        "bearer_methods_supported": ["header"],
    }))
}

async fn register_client(Json(client): Json<ClientMetadata>) -> Result<Response, OAuthError> {
    for redirect_uri in &client.redirect_uris {
        parse_url(redirect_uri)?;
    }
    let client_id = client.to_client_id();
    if client.redirect_uris.is_empty() || client_id.len() > MAX_CLIENT_ID_LEN {
        return Err(OAuthError::InvalidClientMetadata);
    }
    let registration = json!({
        "client_id": client_id,
        "client_name": client.client_name,
        "redirect_uris": client.redirect_uris,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    });
    Ok((StatusCode::CREATED, Json(registration)).into_response())
}

impl ClientMetadata {
    fn to_client_id(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(json!(self).to_string())
    }

    fn from_client_id(client_id: &str) -> Option<Self> {
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(client_id).ok()?).ok()
    }

    fn has_redirect_url(&self, url: &Url) -> bool {
        let url = without_loopback_port(url.clone());
        let mut registered_urls = self.redirect_uris.iter().filter_map(|uri| parse_url(uri).ok());
        registered_urls.any(|registered| without_loopback_port(registered) == url)
    }
}

/// A client on the user's machine listens on any free port, so the port of a loopback URL is not compared. `url` has
/// passed [`parse_url`], which allows `http` only for loopback.
fn without_loopback_port(mut url: Url) -> Url {
    if url.scheme() == "http" {
        // This fails only for a URL with no host, and an `http` URL always has a host.
        url.set_port(None).ok();
    }
    url
}

impl AuthorizationRequest {
    fn validate(&self, origin: &str) -> HttpResult<ValidatedClient> {
        let client = ClientMetadata::from_client_id(&self.client_id).ok_or(HttpError::UnknownOAuthClient)?;
        let redirect_url = parse_url(&self.redirect_uri).map_err(HttpError::InvalidRedirectUri)?;
        if !client.has_redirect_url(&redirect_url) {
            return Err(HttpError::UnregisteredRedirectUri);
        }
        if self.response_type != "code"
            || self.code_challenge_method != "S256"
            || self.code_challenge.len() != pkce::CHALLENGE_LEN
        {
            return Err(HttpError::UnsupportedOAuthFlow);
        }
        if self.resource.as_ref().is_some_and(|resource| *resource != format!("{origin}/mcp")) {
            return Err(HttpError::WrongOAuthResource { origin: origin.to_owned() });
        }
        Ok(ValidatedClient { name: sanitize_label(&client.client_name), redirect_url })
    }
}

/// Returns the details that the consent page shows.
async fn consent_details(
    BrowserUser(user): BrowserUser,
    Extension(Origin(origin)): Extension<Origin>,
    Query(request): Query<AuthorizationRequest>,
) -> HttpResult<Json<Value>> {
    let client = request.validate(&origin)?;
    let destination = client.redirect_url.origin().ascii_serialization();
    Ok(Json(json!({"name": client.name, "destination": destination, "user": user.email})))
}

/// Creates an authorization code, and returns the URL by which the browser passes the code to the client.
async fn give_consent(
    State(roost): RoostState,
    BrowserUser(user): BrowserUser,
    Extension(Origin(origin)): Extension<Origin>,
    Query(request): Query<AuthorizationRequest>,
) -> HttpResult<Json<String>> {
    let ValidatedClient { name, mut redirect_url } = request.validate(&origin)?;
    let code = new_token()?;
    redirect_url.query_pairs_mut().append_pair("code", &code).append_pair("iss", &origin);
    if let Some(state) = &request.state {
        redirect_url.query_pairs_mut().append_pair("state", state);
    }
    let email = user.email.clone();
    let authorization = PendingAuthorization {
        code,
        client_id: request.client_id,
        client_name: name,
        redirect_uri: request.redirect_uri,
        code_challenge: request.code_challenge,
        approver: user,
    };
    roost.pending.authorizations.insert(email, authorization)?;
    Ok(Json(redirect_url.into()))
}

async fn issue_tokens(State(roost): RoostState, Form(request): Form<TokenRequest>) -> HttpResult<Response> {
    let tokens = match (request.grant_type.as_str(), &request.code, &request.refresh_token) {
        ("authorization_code", Some(code), _) => redeem_code(&roost, code, &request).await?,
        ("refresh_token", _, Some(refresh_token)) => refresh(&roost, refresh_token.clone()).await?,
        _ => return Ok(OAuthError::UnsupportedGrantType.into_response()),
    };
    let Some(OAuthTokens { access_token, refresh_token }) = tokens else {
        return Ok(OAuthError::InvalidGrant.into_response());
    };
    let body = json!({
        "access_token": access_token,
        "token_type": "Bearer",
        "expires_in": ACCESS_TOKEN_SECONDS,
        "refresh_token": refresh_token,
    });
    Ok(Json(body).into_response())
}

/// The first attempt uses up the code, even if the rest of the request is wrong.
async fn redeem_code(roost: &Roost, code: &str, request: &TokenRequest) -> HttpResult<Option<OAuthTokens>> {
    let Some(authorization) = roost.pending.authorizations.take(|pending| tokens_match(code, &pending.code))
    else {
        return Ok(None);
    };
    if !request.is_from_client_of(&authorization) {
        return Ok(None);
    }
    let PendingAuthorization { client_name, approver, .. } = authorization;
    info!("{} has authorized an MCP client, {client_name}", approver.email);
    let transaction = move |db: &Connection| {
        if !tokens::is_valid(db, &approver.token.id)? {
            return Ok(None);
        }
        tokens::issue_oauth_tokens(db, &approver.email, &client_name).map(Some)
    };
    Ok(roost.db.write(transaction).await?)
}

async fn refresh(roost: &Arc<Roost>, refresh_token: String) -> HttpResult<Option<OAuthTokens>> {
    let shared = roost.clone();
    let transaction =
        move |db: &Connection| tokens::refresh(db, &refresh_token, |email| shared.config.allows_user(email));
    Ok(roost.db.write(transaction).await?)
}

impl TokenRequest {
    fn is_from_client_of(&self, authorization: &PendingAuthorization) -> bool {
        let Some(verifier) = &self.code_verifier else { return false };
        self.client_id.as_ref() == Some(&authorization.client_id)
            && self.redirect_uri.as_ref().is_none_or(|uri| *uri == authorization.redirect_uri)
            && tokens_match(&pkce::challenge(verifier), &authorization.code_challenge)
    }
}
