//! How `airlock login` comes by its token. The person types its code into a browser; no link carries the code, so a
//! stranger's link approves nothing.

use std::sync::Arc;
use std::time::Duration;

use airlock_base::random;
use airlock_remote::portal::entry::{is_same, new_token};
use axum::extract::State;
use axum::routing::post;
use axum::{Extension, Json, Router};
use serde::Deserialize;

use super::db::tokens::{self, Kind, plain};
use super::door::Client;
use super::holder::{AtBrowser, Person, signed_out};
use super::refusal::{Answer, absent};
use super::{Roost, Shared};
use crate::wire::{DeviceCodes, Issued};

pub const LIFETIME: Duration = Duration::from_secs(600);
/// They spell no word, and none looks like another.
const LETTERS: &[u8; 16] = b"BCDFGHJKLMNPRSTX";
const NO_SUCH_CODE: &str = "that code is wrong, used or expired; run `airlock login` again";

pub struct Device {
    device_code: String,
    user_code: String,
    label: String,
    approver: Option<Person>,
}

#[derive(Deserialize)]
struct Begin {
    label: String,
}

#[derive(Deserialize)]
struct Approval {
    user_code: String,
}

#[derive(Deserialize)]
struct Poll {
    device_code: String,
}

pub fn routes() -> Router<Arc<Roost>> {
    Router::new()
        .route("/auth/device", post(begin))
        .route("/auth/device/token", post(collect))
        .route("/api/device", post(approve))
}

async fn begin(
    State(roost): Shared,
    Extension(Client(address)): Extension<Client>,
    Json(Begin { label }): Json<Begin>,
) -> Answer<Json<DeviceCodes>> {
    let letters =
        String::from_iter(random::<10>()?.map(|byte| char::from(LETTERS[usize::from(byte) % LETTERS.len()])));
    let codes =
        DeviceCodes { device_code: new_token()?, user_code: format!("{}-{}", &letters[..5], &letters[5..]) };
    let device = Device {
        device_code: codes.device_code.clone(),
        user_code: letters,
        label: plain(&label),
        approver: None,
    };
    roost.devices.add(address.to_string(), device).map(|()| Json(codes))
}

/// Returns what the device calls itself.
async fn approve(
    State(roost): Shared,
    AtBrowser(person): AtBrowser,
    Json(Approval { user_code }): Json<Approval>,
) -> Answer<Json<String>> {
    let typed = user_code.replace(['-', ' '], "").to_ascii_uppercase();
    let approved = roost.devices.find(|device| {
        (device.approver.is_none() && is_same(&typed, &device.user_code)).then(|| {
            device.approver = Some(person.clone());
            device.label.clone()
        })
    });
    approved.map(Json).ok_or_else(|| absent(NO_SUCH_CODE))
}

async fn collect(
    State(roost): Shared,
    Json(Poll { device_code }): Json<Poll>,
) -> Answer<Json<Option<Issued>>> {
    let is_it = |device: &Device| is_same(&device_code, &device.device_code);
    let Some(Device { label, approver: Some(person), .. }) =
        roost.devices.take(|device| device.approver.is_some() && is_it(device))
    else {
        return roost
            .devices
            .find(|device| is_it(device).then_some(Json(None)))
            .ok_or_else(|| absent(NO_SUCH_CODE));
    };
    let (token, log_line) = (new_token()?, format!("{} has logged in a device, {label}", person.email));
    let issuing = roost.db.write_logged(log_line, move |db| {
        tokens::is_live(db, &person.token.id)?.then_some(()).ok_or_else(|| signed_out(Kind::Browser))?;
        tokens::issue(db, Kind::Device, Some(&person.email), &label, &token)?;
        Ok(Some(Issued { user: person.email, token }))
    });
    issuing.await.map(Json)
}
