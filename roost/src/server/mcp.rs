//! MCP over HTTP. Here the roost is the channel's client, so it sees each call and its result.

use std::sync::Arc;

use airlock_runtime::for_roost::guard::Origin;
use airlock_runtime::for_roost::{LARGEST_CALL, Purpose};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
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
    Router::new().route("/mcp", any(serve))
}

/// There are no MCP sessions, so each request stands on its own token.
async fn serve(
    State(roost): Shared,
    Extension(Origin(origin)): Extension<Origin>,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let Some(person) = Person::of(&head, &[Kind::Mcp]) else {
        let challenge =
            [(WWW_AUTHENTICATE, format!("Bearer resource_metadata=\"{origin}{RESOURCE_METADATA}\""))];
        let refusal =
            Json(json!({"error": "invalid_token", "error_description": "sign in to the roost with OAuth"}));
        return (StatusCode::UNAUTHORIZED, challenge, refusal).into_response();
    };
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
    service.handle(Request::from_parts(head, body)).await.into_response()
}

impl Wings for Relayed {
    async fn list(&self) -> Result<Vec<Listing>, String> {
        Ok(self.roost.wings(&self.person)?)
    }

    async fn call(&self, wing: &str, tool: &str, arguments: Value) -> Result<Value, String> {
        let (grant, line) =
            relay::open(&self.roost, &self.person, wing, self.origin.clone(), Purpose::Mcp).await?;
        let key = grant.wing.listing.key.as_str();
        let trust = |answered: &str| {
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
