//! The routes by which people manage their tokens and their organisations.

use std::sync::Arc;

use airlock_control::label::parse_label;
use airlock_daemon::access::parse_email;
use axum::extract::{Path, State};
use axum::routing::{delete, get, post, put};
use axum::{Json, Router};
use serde::Deserialize;

use super::db::{orgs, tokens};
use super::holder::Person;
use super::refusal::{Answer, unfit};
use super::{Roost, Shared};
use crate::wire::{OrgRow, TokenRow};

#[derive(Deserialize)]
struct Member {
    email: String,
    #[serde(default)]
    owner: bool,
}

pub fn routes() -> Router<Arc<Roost>> {
    Router::new()
        .route("/api/sign-out", post(sign_out))
        .route("/api/tokens", get(list_tokens))
        .route("/api/tokens/{id}", delete(revoke))
        .route("/api/orgs", get(list_orgs))
        .route("/api/orgs/{org}", post(create).delete(dissolve))
        .route("/api/orgs/{org}/join", post(join))
        .route("/api/orgs/{org}/members", put(add).delete(remove))
}

async fn sign_out(roost: Shared, person: Person) -> Answer<Json<()>> {
    revoke(roost, person.clone(), Path(person.token.id)).await
}

async fn list_tokens(State(roost): Shared, person: Person) -> Answer<Json<Vec<TokenRow>>> {
    roost.db.read(move |db| tokens::list(db, &person.email, &person.token.id)).await.map(Json)
}

async fn revoke(
    State(roost): Shared,
    Person { email, .. }: Person,
    Path(id): Path<String>,
) -> Answer<Json<()>> {
    let log_line = format!("{email} has revoked the token {id}");
    roost.db.change(log_line, move |db| tokens::revoke(db, &email, &id)).await.map(Json)
}

async fn list_orgs(State(roost): Shared, person: Person) -> Answer<Json<Vec<OrgRow>>> {
    roost.db.read(move |db| orgs::list(db, &person.email)).await.map(Json)
}

async fn create(State(roost): Shared, person: Person, Path(org): Path<String>) -> Answer<Json<()>> {
    let org = parse_label(&org).map_err(unfit)?;
    let log_line = format!("{} has created {org}", person.email);
    roost.db.write_logged(log_line, move |db| orgs::create(db, &org, &person.email)).await.map(Json)
}

async fn join(State(roost): Shared, person: Person, Path(org): Path<String>) -> Answer<Json<()>> {
    let log_line = format!("{} has joined {org}", person.email);
    roost.db.change(log_line, move |db| orgs::join(db, &org, &person.email)).await.map(Json)
}

async fn dissolve(State(roost): Shared, person: Person, Path(org): Path<String>) -> Answer<Json<()>> {
    let log_line = format!("{} has deleted {org}", person.email);
    let deleting = roost.db.change(log_line, move |db| {
        orgs::require_owner(db, &org, &person.email).and_then(|()| orgs::delete(db, &org))
    });
    deleting.await.map(Json)
}

async fn add(
    State(roost): Shared,
    person: Person,
    Path(org): Path<String>,
    Json(Member { email, owner }): Json<Member>,
) -> Answer<Json<()>> {
    let (email, role) = (parse_email(&email).map_err(unfit)?, if owner { "an owner" } else { "a member" });
    let log_line = format!("{} has made {email} {role} of {org}", person.email);
    let adding = roost.db.change(log_line, move |db| {
        orgs::require_owner(db, &org, &person.email).and_then(|()| orgs::put(db, &org, &email, owner))
    });
    adding.await.map(Json)
}

async fn remove(
    State(roost): Shared,
    person: Person,
    Path(org): Path<String>,
    Json(Member { email, .. }): Json<Member>,
) -> Answer<Json<()>> {
    let email = parse_email(&email).map_err(unfit)?;
    let log_line = format!("{} has removed {email} from {org}", person.email);
    let removing = roost.db.change(log_line, move |db| {
        if email != person.email {
            orgs::require_owner(db, &org, &person.email)?;
        }
        orgs::remove(db, &org, &email)
    });
    removing.await.map(Json)
}
