//! The routes with which users manage organisations.

use std::sync::Arc;

use airlock_control::roost_name::parse_roost_name;
use airlock_daemon::access::parse_email;
use axum::extract::{Path, State};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use rusqlite::Connection;
use serde::Deserialize;

use crate::server::db::orgs;
use crate::server::http_error::{HttpError, HttpResult};
use crate::server::state::{Roost, RoostState, User};
use crate::wire::OrgInfo;

#[derive(Deserialize)]
struct MemberRequest {
    email: String,
    #[serde(default)]
    owner: bool,
}

pub fn routes() -> Router<Arc<Roost>> {
    Router::new()
        .route("/api/orgs", get(list))
        .route("/api/orgs/{org}", post(create).delete(delete))
        .route("/api/orgs/{org}/join", post(join))
        .route("/api/orgs/{org}/members", put(set_member).delete(remove_member))
}

async fn list(State(roost): RoostState, user: User) -> HttpResult<Json<Vec<OrgInfo>>> {
    Ok(Json(roost.db.read(move |db| orgs::list(db, &user.email)).await?))
}

async fn create(State(roost): RoostState, user: User, Path(org): Path<String>) -> HttpResult<Json<()>> {
    let org = parse_roost_name(&org).map_err(HttpError::InvalidName)?;
    let log_line = format!("{} has created {org}", user.email);
    roost.db.write_logged(log_line, move |db| orgs::create(db, &org, &user.email)).await?;
    Ok(Json(()))
}

async fn join(State(roost): RoostState, user: User, Path(org): Path<String>) -> HttpResult<Json<()>> {
    let log_line = format!("{} has joined {org}", user.email);
    roost.db.change_access(log_line, move |db| orgs::join(db, &org, &user.email)).await?;
    Ok(Json(()))
}

async fn delete(State(roost): RoostState, user: User, Path(org): Path<String>) -> HttpResult<Json<()>> {
    let log_line = format!("{} has deleted {org}", user.email);
    let transaction = move |db: &Connection| {
        orgs::require_owner(db, &org, &user.email)?;
        orgs::delete(db, &org)
    };
    roost.db.change_access(log_line, transaction).await?;
    Ok(Json(()))
}

async fn set_member(
    State(roost): RoostState,
    user: User,
    Path(org): Path<String>,
    Json(request): Json<MemberRequest>,
) -> HttpResult<Json<()>> {
    let member = parse_email(&request.email).map_err(HttpError::InvalidEmail)?;
    let role = if request.owner { "an owner" } else { "a member" };
    let log_line = format!("{} has made {member} {role} of {org}", user.email);
    let transaction = move |db: &Connection| {
        orgs::require_owner(db, &org, &user.email)?;
        orgs::set_member(db, &org, &member, request.owner)
    };
    roost.db.change_access(log_line, transaction).await?;
    Ok(Json(()))
}

/// Any member may leave, but only an owner may remove another member.
async fn remove_member(
    State(roost): RoostState,
    user: User,
    Path(org): Path<String>,
    Json(request): Json<MemberRequest>,
) -> HttpResult<Json<()>> {
    let member = parse_email(&request.email).map_err(HttpError::InvalidEmail)?;
    let log_line = format!("{} has removed {member} from {org}", user.email);
    let transaction = move |db: &Connection| {
        if member != user.email {
            orgs::require_owner(db, &org, &user.email)?;
        }
        orgs::remove_member(db, &org, &member)
    };
    roost.db.change_access(log_line, transaction).await?;
    Ok(Json(()))
}
