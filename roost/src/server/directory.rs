//! The routes by which people list, enrol and reach wings.

use std::sync::Arc;

use airlock_control::label::parse_label;
use airlock_control::purpose::Purpose;
use airlock_remote::fingerprint::parse_fingerprint;
use airlock_remote::line::Line;
use airlock_remote::portal::entry::SUBPROTOCOL;
use airlock_remote::portal::guard::Origin;
use axum::extract::{Path, Query, State, WebSocketUpgrade};
use axum::response::Response;
use axum::routing::{delete, get};
use axum::{Extension, Json, Router};
use serde::Deserialize;

use super::db::orgs;
use super::db::tokens::Kind;
use super::db::wings::{self, Wing};
use super::holder::Person;
use super::refusal::{Answer, absent, unfit};
use super::{Roost, Shared, relay};
use crate::wire::{Application, Directory, Issued, Listing, no_such_wing};

#[derive(Deserialize)]
struct Wanted {
    purpose: Option<String>,
    session: Option<String>,
}

pub fn routes() -> Router<Arc<Roost>> {
    Router::new()
        .route("/api/wings", get(list).post(enrol))
        .route("/api/wings/{name}", delete(unenrol))
        .route("/api/wings/{name}/channel", get(channel))
}

impl Roost {
    /// A wing whose owner may not use the roost is there for nobody.
    async fn usable(&self, person: &Person, name: Option<&str>) -> Answer<Vec<Wing>> {
        let (email, name) = (person.email.clone(), name.map(str::to_owned));
        let mut wings = self.db.read(move |db| wings::usable(db, &email, name.as_deref())).await?;
        wings.retain(|wing| wing.listing.owner.as_deref().is_none_or(|owner| self.config.allows(owner)));
        Ok(wings)
    }

    pub(super) async fn wings(&self, person: &Person) -> Answer<Vec<Listing>> {
        let wings = self.usable(person, None).await?.into_iter();
        Ok(wings
            .map(|Wing { id, listing }| Listing { online: self.board.is_online(&id), ..listing })
            .collect())
    }

    pub(super) async fn wing(&self, person: &Person, name: &str) -> Answer<Wing> {
        self.usable(person, Some(name)).await?.pop().ok_or_else(|| absent(no_such_wing(name)))
    }
}

async fn list(State(roost): Shared, person: Person) -> Answer<Json<Directory>> {
    Ok(Json(Directory {
        wings: roost.wings(&person).await?,
        user: person.email,
        stun: roost.config.stun.clone(),
    }))
}

async fn enrol(
    State(roost): Shared,
    person: Person,
    Json(Application { name, org, key }): Json<Application>,
) -> Answer<Json<Issued>> {
    let application = Application {
        name: parse_label(&name).map_err(unfit)?,
        org,
        key: parse_fingerprint(&key).map_err(unfit)?,
    };
    let log_line = format!("{} has enrolled {name}", person.email);
    let enrolling = roost.db.write_logged(log_line, move |db| {
        application.org.iter().try_for_each(|org| orgs::require_owner(db, org, &person.email))?;
        let token = wings::enrol(db, Some(&person.email), &application, false)?;
        Ok(Issued { user: person.email, token })
    });
    enrolling.await.map(Json)
}

async fn unenrol(State(roost): Shared, person: Person, Path(name): Path<String>) -> Answer<Json<()>> {
    let log_line = format!("{} has unenrolled {name}", person.email);
    roost.db.change(log_line, move |db| wings::remove(db, &person.email, &name)).await.map(Json)
}

/// A page cannot read why a WebSocket was refused, but it can read why one was closed.
async fn channel(
    State(roost): Shared,
    person: Person,
    Extension(Origin(origin)): Extension<Origin>,
    Path(name): Path<String>,
    Query(Wanted { purpose, session }): Query<Wanted>,
    upgrade: WebSocketUpgrade,
) -> Answer<Response> {
    let purpose = match (person.token.kind, purpose.as_deref()) {
        (Kind::Browser, purpose) => Purpose::of_page(purpose, session).map_err(unfit)?,
        (_, Some("signal")) => Purpose::Signal,
        _ => return Err(unfit("a device's token opens a channel only for the purpose signal")),
    };
    Ok(Line::accept(upgrade.protocols([SUBPROTOCOL]), move |client| async move {
        relay::serve(&roost, &person, &name, origin, purpose, client).await
    }))
}
