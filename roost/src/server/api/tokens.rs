//! The routes with which users list and revoke their tokens.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::routing::{delete, get, post};
use axum::{Json, Router};

use crate::server::db::tokens;
use crate::server::http_error::HttpResult;
use crate::server::state::{Roost, RoostState, User};
use crate::wire::TokenInfo;

pub fn routes() -> Router<Arc<Roost>> {
    Router::new()
        .route("/api/sign-out", post(sign_out))
        .route("/api/tokens", get(list))
        .route("/api/tokens/{id}", delete(revoke))
}

async fn list(State(roost): RoostState, user: User) -> HttpResult<Json<Vec<TokenInfo>>> {
    Ok(Json(roost.db.read(move |db| tokens::list(db, &user.email, &user.token.id)).await?))
}

/// Revokes the token with which the request was made.
async fn sign_out(state: RoostState, user: User) -> HttpResult<Json<()>> {
    let id = user.token.id.clone();
    revoke(state, user, Path(id)).await
}

async fn revoke(State(roost): RoostState, user: User, Path(id): Path<String>) -> HttpResult<Json<()>> {
    let log_line = format!("{} has revoked the token {id}", user.email);
    roost.db.change_access(log_line, move |db| tokens::revoke(db, &user.email, &id)).await?;
    Ok(Json(()))
}
