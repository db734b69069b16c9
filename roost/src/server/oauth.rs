//! The roost as the OAuth server of its own `/mcp`: registration, the code flow with PKCE, and renewal.

use std::sync::Arc;
use std::time::Duration;

use airlock_base::output::print_notice;
use airlock_remote::portal::entry::{is_same, new_token};
use airlock_remote::portal::guard::Origin;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Form, Json, Router};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;

use super::db::tokens::{self, Pair, RENEWAL_SECONDS, plain};
use super::holder::{AtBrowser, Person};
use super::refusal::{Answer, unfit};
use super::{Roost, Shared};
use crate::fetch::parse_url;

pub const CODE_LIFETIME: Duration = Duration::from_secs(120);
pub const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource/mcp";
const LONGEST_ID: usize = 1024;
const CHALLENGE_LENGTH: usize = 43;
const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];

/// Anyone may register anything, and so a client's id is simply this, encoded. Only the person's consent gives it anything.
#[derive(Serialize, Deserialize)]
struct Client {
    #[serde(default)]
    client_name: String,
    redirect_uris: Vec<String>,
}

#[derive(Deserialize)]
struct Asked {
    response_type: String,
    client_id: String,
    redirect_uri: String,
    code_challenge: String,
    code_challenge_method: String,
    state: Option<String>,
    resource: Option<String>,
}

pub struct Code {
    code: String,
    asked: Asked,
    label: String,
    approver: Person,
}

#[derive(Deserialize)]
struct Exchange {
    grant_type: String,
    client_id: Option<String>,
    code: Option<String>,
    code_verifier: Option<String>,
    redirect_uri: Option<String>,
    refresh_token: Option<String>,
}

pub fn routes() -> Router<Arc<Roost>> {
    Router::new()
        .route("/.well-known/oauth-authorization-server", get(describe_server))
        .route("/.well-known/oauth-protected-resource", get(describe_resource))
        .route(RESOURCE_METADATA, get(describe_resource))
        .route("/oauth/register", post(register))
        .route("/oauth/token", post(exchange))
        .route("/api/consent", get(describe_request).post(consent))
}

pub fn challenge_of(verifier: &str) -> String {
    BASE64.encode(Sha256::digest(verifier))
}

fn error(code: &str, description: &str) -> Response {
    (StatusCode::BAD_REQUEST, Json(json!({"error": code, "error_description": description}))).into_response()
}

async fn describe_server(Extension(Origin(origin)): Extension<Origin>) -> Json<Value> {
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

async fn describe_resource(Extension(Origin(origin)): Extension<Origin>) -> Json<Value> {
    Json(
        json!({"resource": format!("{origin}/mcp"), "authorization_servers": [origin], "bearer_methods_supported": ["header"]}),
    )
}

async fn register(Json(client): Json<Client>) -> Response {
    if let Some(unsafe_address) = client.redirect_uris.iter().find_map(|address| parse_url(address).err()) {
        return error("invalid_redirect_uri", &unsafe_address);
    }
    let client_id = BASE64.encode(json!(client).to_string());
    if client.redirect_uris.is_empty() || client_id.len() > LONGEST_ID {
        return error(
            "invalid_client_metadata",
            "give a short name, and at least one and at most a few redirect_uris",
        );
    }
    let registered = json!({
        "client_id": client_id,
        "client_name": client.client_name,
        "redirect_uris": client.redirect_uris,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    });
    (StatusCode::CREATED, Json(registered)).into_response()
}

impl Asked {
    /// Returns what the client calls itself, and where the browser is to go.
    fn check(&self, origin: &str) -> Answer<(String, Url)> {
        let client =
            BASE64.decode(&self.client_id).ok().and_then(|text| serde_json::from_slice::<Client>(&text).ok());
        let client = client.ok_or_else(|| {
            unfit("that MCP client is not registered; remove the server from it, and add it again")
        })?;
        // A program on the person's machine takes whatever port is free.
        let any_port = |mut address: Url| {
            (address.scheme() == "https" || address.set_port(None).is_ok()).then_some(address)
        };
        let wanted = parse_url(&self.redirect_uri).map_err(unfit)?;
        if !client
            .redirect_uris
            .iter()
            .flat_map(|known| parse_url(known))
            .any(|known| any_port(known) == any_port(wanted.clone()))
        {
            return Err(unfit("that MCP client has not registered this redirect_uri"));
        }
        if self.response_type != "code"
            || self.code_challenge_method != "S256"
            || self.code_challenge.len() != CHALLENGE_LENGTH
        {
            return Err(unfit("an MCP client must ask for a code, with a PKCE challenge of the method S256"));
        }
        if self.resource.as_ref().is_some_and(|resource| *resource != format!("{origin}/mcp")) {
            return Err(unfit(format!(
                "this roost gives tokens only for {origin}/mcp; check the address that the client has"
            )));
        }
        Ok((plain(&client.client_name), wanted))
    }
}

async fn describe_request(
    AtBrowser(person): AtBrowser,
    Extension(Origin(origin)): Extension<Origin>,
    Query(asked): Query<Asked>,
) -> Answer<Json<Value>> {
    let (name, address) = asked.check(&origin)?;
    Ok(Json(
        json!({"name": name, "destination": address.origin().ascii_serialization(), "user": person.email}),
    ))
}

/// Returns where the browser is to go.
async fn consent(
    State(roost): Shared,
    AtBrowser(approver): AtBrowser,
    Extension(Origin(origin)): Extension<Origin>,
    Query(asked): Query<Asked>,
) -> Answer<Json<String>> {
    let ((label, mut address), code) = (asked.check(&origin)?, new_token()?);
    address
        .query_pairs_mut()
        .extend_pairs([("code", &code), ("iss", &origin)])
        .extend_pairs(asked.state.iter().map(|state| ("state", state)));
    roost.codes.add(approver.email.clone(), Code { code, asked, label, approver })?;
    Ok(Json(address.into()))
}

async fn exchange(State(roost): Shared, Form(given): Form<Exchange>) -> Answer<Response> {
    let pair = match (given.grant_type.as_str(), &given.code, &given.refresh_token) {
        ("authorization_code", Some(code), _) => redeem(&roost, code, &given).await?,
        ("refresh_token", _, Some(refresh)) => {
            let (own, refresh) = (roost.clone(), refresh.clone());
            roost.db.write(move |db| tokens::renew(db, &refresh, |email| own.config.allows(email))).await?
        }
        _ => return Ok(error("unsupported_grant_type", "bring a code, or a refresh token")),
    };
    let Some(Pair { access, refresh }) = pair else {
        return Ok(error("invalid_grant", "that is wrong, used or expired; sign in again"));
    };
    Ok(Json(json!({"access_token": access, "token_type": "Bearer", "expires_in": RENEWAL_SECONDS, "refresh_token": refresh})).into_response())
}

/// The first try uses a code up, right or wrong.
async fn redeem(roost: &Roost, code: &str, given: &Exchange) -> Answer<Option<Pair>> {
    let is_its_client = |Code { asked, .. }: &Code| {
        given.client_id.as_ref() == Some(&asked.client_id)
            && given.redirect_uri.as_ref().is_none_or(|address| *address == asked.redirect_uri)
            && given
                .code_verifier
                .as_deref()
                .is_some_and(|verifier| is_same(&challenge_of(verifier), &asked.code_challenge))
    };
    let Some(Code { label, approver, .. }) =
        roost.codes.take(|pending| is_same(code, &pending.code)).filter(is_its_client)
    else {
        return Ok(None);
    };
    print_notice(format_args!("{} has admitted an MCP client, {label}", approver.email));
    roost
        .db
        .write(move |db| {
            tokens::is_live(db, &approver.token.id)?
                .then(|| tokens::issue_pair(db, &approver.email, &label))
                .transpose()
        })
        .await
}
