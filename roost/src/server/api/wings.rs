//! The routes that list, enroll and unenroll wings.

use std::sync::Arc;

use airlock_control::roost_name::parse_roost_name;
use airlock_remote::channel::parse_fingerprint;
use axum::extract::{Path, State};
use axum::routing::{delete, get};
use axum::{Json, Router};
use rusqlite::Connection;

use crate::server::auth::WingToken;
use crate::server::db::wings::{self, WingKind};
use crate::server::db::{orgs, tokens};
use crate::server::http_error::{HttpError, HttpResult};
use crate::server::state::{Roost, RoostState, User};
use crate::wire::{EnrollRequest, IssuedToken, WingList};

pub fn routes() -> Router<Arc<Roost>> {
    Router::new()
        .route("/api/wings", get(list).post(enroll))
        .route("/api/wings/{name}", delete(unenroll))
        .route("/uplink/enrolment", delete(unenroll_self))
}

async fn list(State(roost): RoostState, user: User) -> HttpResult<Json<WingList>> {
    let wings = roost.list_wings(&user).await?;
    Ok(Json(WingList { user: user.email, wings, stun: roost.config.stun_servers.clone() }))
}

async fn enroll(
    State(roost): RoostState,
    user: User,
    Json(request): Json<EnrollRequest>,
) -> HttpResult<Json<IssuedToken>> {
    let request = EnrollRequest {
        name: parse_roost_name(&request.name).map_err(HttpError::InvalidName)?,
        org: request.org,
        key: parse_fingerprint(&request.key).map_err(HttpError::InvalidFingerprint)?,
    };
    let log_line = format!("{} has enrolled {}", user.email, request.name);
    let transaction = move |db: &Connection| {
        if let Some(org) = &request.org {
            orgs::require_owner(db, org, &user.email)?;
        }
        let token = wings::enroll(db, Some(&user.email), &request, WingKind::Remote)?;
        Ok(IssuedToken { user: user.email, token })
    };
    Ok(Json(roost.db.write_logged(log_line, transaction).await?))
}

async fn unenroll(State(roost): RoostState, user: User, Path(name): Path<String>) -> HttpResult<Json<()>> {
    let log_line = format!("{} has unenrolled {name}", user.email);
    roost.db.change_access(log_line, move |db| wings::remove(db, &user.email, &name)).await?;
    Ok(Json(()))
}

/// A wing revokes its own token.
async fn unenroll_self(State(roost): RoostState, WingToken(token): WingToken) -> HttpResult<Json<()>> {
    let log_line = format!("the wing with the token {} has unenrolled itself", token.id);
    let owner = token.email.unwrap_or_default();
    roost.db.change_access(log_line, move |db| tokens::revoke(db, &owner, &token.id)).await?;
    Ok(Json(()))
}
