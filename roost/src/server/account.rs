//! The routes by which people manage their tokens and their organisations.

use std::sync::Arc;

use airlock_runtime::for_roost::{parse_email, parse_label, say};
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

/// Puts a change that has been made in the operator's log.
pub fn done(Person { email, .. }: &Person, what: std::fmt::Arguments<'_>) -> Answer<Json<()>> {
    say(format_args!("{email} has {what}"));
    Ok(Json(()))
}

async fn sign_out(roost: Shared, person: Person) -> Answer<Json<()>> {
    revoke(roost, person.clone(), Path(person.token.id)).await
}

async fn list_tokens(State(roost): Shared, person: Person) -> Answer<Json<Vec<TokenRow>>> {
    roost.db.read(|db| tokens::list(db, &person.email, &person.token.id)).map(Json)
}

async fn revoke(State(roost): Shared, person: Person, Path(id): Path<String>) -> Answer<Json<()>> {
    roost.db.change(|db| tokens::revoke(db, &person.email, &id))?;
    done(&person, format_args!("revoked the token {id}"))
}

async fn list_orgs(State(roost): Shared, person: Person) -> Answer<Json<Vec<OrgRow>>> {
    roost.db.read(|db| orgs::list(db, &person.email)).map(Json)
}

async fn create(State(roost): Shared, person: Person, Path(org): Path<String>) -> Answer<Json<()>> {
    roost.db.write(|db| orgs::create(db, &parse_label(&org).map_err(unfit)?, &person.email))?;
    done(&person, format_args!("created {org}"))
}

async fn join(State(roost): Shared, person: Person, Path(org): Path<String>) -> Answer<Json<()>> {
    roost.db.change(|db| orgs::join(db, &org, &person.email))?;
    done(&person, format_args!("joined {org}"))
}

async fn dissolve(State(roost): Shared, person: Person, Path(org): Path<String>) -> Answer<Json<()>> {
    roost
        .db
        .change(|db| orgs::require_owner(db, &org, &person.email).and_then(|()| orgs::delete(db, &org)))?;
    done(&person, format_args!("deleted {org}"))
}

async fn add(
    State(roost): Shared,
    person: Person,
    Path(org): Path<String>,
    Json(Member { email, owner }): Json<Member>,
) -> Answer<Json<()>> {
    let email = parse_email(&email).map_err(unfit)?;
    roost.db.change(|db| {
        orgs::require_owner(db, &org, &person.email).and_then(|()| orgs::put(db, &org, &email, owner))
    })?;
    done(&person, format_args!("made {email} {} of {org}", if owner { "an owner" } else { "a member" }))
}

async fn remove(
    State(roost): Shared,
    person: Person,
    Path(org): Path<String>,
    Json(Member { email, .. }): Json<Member>,
) -> Answer<Json<()>> {
    let email = parse_email(&email).map_err(unfit)?;
    roost.db.change(|db| {
        if email != person.email {
            orgs::require_owner(db, &org, &person.email)?;
        }
        orgs::remove(db, &org, &email)
    })?;
    done(&person, format_args!("removed {email} from {org}"))
}
