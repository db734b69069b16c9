//! MCP over HTTP. Here the roost is the channel's client, so it sees each call and its result.

use std::sync::Arc;

use airlock_control::purpose::Purpose;
use airlock_daemon::mcp::message as mcp_message;
use airlock_daemon::mcp::message::Rejection;
use airlock_remote::call::LARGEST_CALL;
use airlock_remote::portal::guard::Origin;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Extension, Json, Router};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::{Value, json};

use super::db::tokens::Kind;
use super::holder::Person;
use super::oauth::RESOURCE_METADATA;
use super::{Roost, Shared, relay};
use crate::secure::Secure;
use crate::tools::{Tools, Wings};
use crate::wire::Listing;

#[derive(Clone)]
struct Relayed {
    roost: Arc<Roost>,
    person: Person,
    origin: String,
}

pub fn routes() -> Router<Arc<Roost>> {
    Router::new().route("/mcp", any(serve).layer(DefaultBodyLimit::max(LARGEST_CALL)))
}

/// There are no MCP sessions, so each request stands on its own token.
async fn serve(
    State(roost): Shared,
    Extension(Origin(origin)): Extension<Origin>,
    head: Parts,
    body: Bytes,
) -> Response {
    let Some(person) = Person::of(&head, &[Kind::Mcp]) else {
        let challenge =
            [(WWW_AUTHENTICATE, format!("Bearer resource_metadata=\"{origin}{RESOURCE_METADATA}\""))];
        let refusal =
            Json(json!({"error": "invalid_token", "error_description": "sign in to the roost with OAuth"}));
        return (StatusCode::UNAUTHORIZED, challenge, refusal).into_response();
    };
    // The errors of `rmcp` lack the id of a request that is not valid JSON.
    if head.method == Method::POST
        && let Err(Rejection { reply: Some(reply), .. }) = mcp_message::parse(&body)
    {
        return (StatusCode::BAD_REQUEST, Json(reply)).into_response();
    }
    // The host has been checked at the door.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_legacy_session_mode(false)
        .with_max_request_body_bytes(LARGEST_CALL);
    let wings = Relayed { roost, person, origin };
    let service = StreamableHttpService::new(
        move || Ok(Tools(wings.clone())),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    service.handle(Request::from_parts(head, Body::from(body))).await.into_response()
}

/// The answer to a request that is over the limit, and of which `start` was read.
pub fn too_long(start: &[u8]) -> Response {
    let Rejection { reason, reply } = mcp_message::too_long(start, LARGEST_CALL);
    let status = StatusCode::PAYLOAD_TOO_LARGE;
    reply.map_or_else(|| (status, reason).into_response(), |reply| (status, Json(reply)).into_response())
}

impl Wings for Relayed {
    async fn list(&self) -> Result<Vec<Listing>, String> {
        Ok(self.roost.wings(&self.person).await?)
    }

    async fn call(&self, wing: &str, tool: &str, arguments: Value) -> Result<Value, String> {
        let (grant, line) =
            relay::open(&self.roost, &self.person, wing, self.origin.clone(), Purpose::Mcp).await?;
        let key = grant.wing.listing.key.as_str();
        let trust = |answered: String| async move {
            (answered == key)
                .then_some(())
                .ok_or_else(|| "the wing's key is not the one that it announced".to_owned())
        };
        grant
            .during(async {
                Secure::greet(line, &self.roost.key, (key, Purpose::Mcp), trust)
                    .await?
                    .call(tool, arguments)
                    .await?
            })
            .await
    }
}
