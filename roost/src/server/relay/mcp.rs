//! MCP over HTTP, at `/mcp`. The roost is the client end of these channels, so it sees each call and its result.

use std::sync::Arc;

use airlock_control::remote_channel::Purpose;
use airlock_daemon::json_rpc as mcp_message;
use airlock_daemon::json_rpc::InvalidMessage;
use airlock_remote::channel::{MAX_CALL_LEN, Transport};
use airlock_remote::portal::origin::Origin;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Extension, Json, Router};
use futures_util::future::BoxFuture;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::{Value, json};

use super::channel::open_channel;
use super::error::RelayError;
use crate::mcp::{BoxError, MultiWingServer, UnverifiedChannel, WingChannel, Wings};
use crate::server::auth::{RESOURCE_METADATA_PATH, user_with_token_kind};
use crate::server::db::tokens::TokenKind;
use crate::server::state::{Roost, RoostState, User};
use crate::wire::WingInfo;

pub fn routes() -> Router<Arc<Roost>> {
    Router::new().route("/mcp", any(handle_request).layer(DefaultBodyLimit::max(MAX_CALL_LEN)))
}

/// There are no MCP sessions, so each request is authorized by its own token.
async fn handle_request(
    State(roost): RoostState,
    Extension(Origin(origin)): Extension<Origin>,
    head: Parts,
    body: Bytes,
) -> Response {
    let Some(user) = user_with_token_kind(&head, &[TokenKind::Mcp]) else {
        return unauthorized_response(&origin);
    };
    // An invalid message is rejected here, because rmcp's error response would lack the request's id.
    if head.method == Method::POST
        && let Err(InvalidMessage { reply: Some(reply), .. }) = mcp_message::parse(&body)
    {
        return (StatusCode::BAD_REQUEST, Json(reply)).into_response();
    }
    // The middleware has already checked the `Host` header.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_legacy_session_mode(false)
        .with_max_request_body_bytes(MAX_CALL_LEN);
    let server = MultiWingServer::new(Arc::new(RelayedWings { roost, user, origin }));
    let sessions = Arc::new(NeverSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(server.clone()), sessions, config);
    service.handle(Request::from_parts(head, Body::from(body))).await.into_response()
}

/// Points the MCP client to the roost's OAuth metadata.
fn unauthorized_response(origin: &str) -> Response {
    let challenge = format!("Bearer resource_metadata=\"{origin}{RESOURCE_METADATA_PATH}\"");
    let body = json!({"error": "invalid_token", "error_description": "sign in to the roost with OAuth"});
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, challenge)], Json(body)).into_response()
}

/// Returns the response to an MCP request that exceeds the size limit. `body_prefix` is the part that was read.
pub fn oversized_mcp_response(body_prefix: &[u8]) -> Response {
    let InvalidMessage { reason, reply } = mcp_message::too_long(body_prefix, MAX_CALL_LEN);
    match reply {
        Some(reply) => (StatusCode::PAYLOAD_TOO_LARGE, Json(reply)).into_response(),
        None => (StatusCode::PAYLOAD_TOO_LARGE, reason).into_response(),
    }
}

/// Reaches a user's wings through the relay, with a new channel for each call.
struct RelayedWings {
    roost: Arc<Roost>,
    user: User,
    origin: String,
}

impl Wings for RelayedWings {
    fn list(&self) -> BoxFuture<'_, Result<Vec<WingInfo>, BoxError>> {
        Box::pin(async move { Ok(self.roost.list_wings(&self.user).await?) })
    }

    fn call_tool<'a>(
        &'a self,
        wing: &'a str,
        tool: &'a str,
        arguments: Value,
    ) -> BoxFuture<'a, Result<Value, BoxError>> {
        Box::pin(async move {
            let (access, connection) =
                open_channel(&self.roost, &self.user, wing, self.origin.clone(), Purpose::Mcp).await?;
            let call = async {
                let mut channel = self.handshake(connection, &access.wing.info.key).await?;
                Ok(channel.call_tool(tool, arguments).await?)
            };
            let tool_result = access.run_until_revoked(call).await?;
            Ok(tool_result?)
        })
    }
}

impl RelayedWings {
    async fn handshake(
        &self,
        connection: Transport,
        listed_fingerprint: &str,
    ) -> Result<WingChannel, RelayError> {
        let client_key = &self.roost.mcp_client_key;
        let unverified =
            UnverifiedChannel::start_handshake(connection, client_key, listed_fingerprint, Purpose::Mcp)
                .await?;
        if unverified.wing_fingerprint != listed_fingerprint {
            return Err(RelayError::WrongWingKey);
        }
        Ok(unverified.finish_handshake().await?)
    }
}
