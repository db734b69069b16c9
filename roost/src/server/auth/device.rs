//! The device flow, by which `airlock login` gets its token.
//!
//! The user has to type the device's code into a browser. No link contains the code, so an attacker cannot get a device
//! approved by sending the user a link.

use std::io;
use std::sync::Arc;

use airlock_base::random;
use airlock_remote::portal::credentials::{new_token, tokens_match};
use axum::extract::State;
use axum::routing::post;
use axum::{Extension, Json, Router};
use rusqlite::Connection;
use serde::Deserialize;

use super::identity::BrowserUser;
use crate::server::db::tokens::{self, TokenKind, sanitize_label};
use crate::server::http_error::{HttpError, HttpResult};
use crate::server::state::{ClientAddress, PendingDevice, Roost, RoostState, User};
use crate::wire::{DeviceCodes, IssuedToken};

/// These letters cannot spell a word, and no two of them look alike.
const USER_CODE_ALPHABET: &[u8; 16] = b"BCDFGHJKLMNPRSTX";
const USER_CODE_LEN: usize = 10;

#[derive(Deserialize)]
struct StartRequest {
    label: String,
}

#[derive(Deserialize)]
struct ApproveRequest {
    user_code: String,
}

#[derive(Deserialize)]
struct PollRequest {
    device_code: String,
}

pub fn routes() -> Router<Arc<Roost>> {
    Router::new()
        .route("/auth/device", post(start))
        .route("/auth/device/token", post(poll))
        .route("/api/device", post(approve))
}

async fn start(
    State(roost): RoostState,
    Extension(ClientAddress(address)): Extension<ClientAddress>,
    Json(request): Json<StartRequest>,
) -> HttpResult<Json<DeviceCodes>> {
    let device_code = new_token()?;
    let user_code = new_user_code()?;
    let (first_half, second_half) = user_code.split_at(USER_CODE_LEN / 2);
    let codes =
        DeviceCodes { device_code: device_code.clone(), user_code: format!("{first_half}-{second_half}") };
    let device =
        PendingDevice { device_code, user_code, label: sanitize_label(&request.label), approver: None };
    roost.pending.devices.insert(address.to_string(), device)?;
    Ok(Json(codes))
}

fn new_user_code() -> io::Result<String> {
    let letter = |byte: u8| char::from(USER_CODE_ALPHABET[usize::from(byte) % USER_CODE_ALPHABET.len()]);
    Ok(random::<USER_CODE_LEN>()?.into_iter().map(letter).collect())
}

/// Returns the label of the approved device.
async fn approve(
    State(roost): RoostState,
    BrowserUser(user): BrowserUser,
    Json(request): Json<ApproveRequest>,
) -> HttpResult<Json<String>> {
    let user_code = request.user_code.replace(['-', ' '], "").to_ascii_uppercase();
    let label = roost.pending.devices.update(
        |device| device.approver.is_none() && tokens_match(&user_code, &device.user_code),
        |device| {
            device.approver = Some(user);
            device.label.clone()
        },
    );
    label.map(Json).ok_or(HttpError::NoSuchDeviceCode)
}

/// Returns the device's token, or `null` while no user has approved the device.
async fn poll(
    State(roost): RoostState,
    Json(request): Json<PollRequest>,
) -> HttpResult<Json<Option<IssuedToken>>> {
    let devices = &roost.pending.devices;
    let has_code = |device: &PendingDevice| tokens_match(&request.device_code, &device.device_code);
    match devices.take(|device| device.approver.is_some() && has_code(device)) {
        Some(PendingDevice { label, approver: Some(approver), .. }) => {
            Ok(Json(Some(issue_device_token(&roost, approver, label).await?)))
        }
        _ if devices.contains(has_code) => Ok(Json(None)),
        _ => Err(HttpError::NoSuchDeviceCode),
    }
}

/// Fails if the approving browser's token has been revoked since the approval.
async fn issue_device_token(roost: &Roost, approver: User, label: String) -> HttpResult<IssuedToken> {
    let secret = new_token()?;
    let log_line = format!("{} has logged in a device, {label}", approver.email);
    let transaction = move |db: &Connection| {
        tokens::require_valid(db, &approver.token.id)?;
        tokens::issue(db, TokenKind::Device, Some(&approver.email), &label, &secret)?;
        Ok(IssuedToken { user: approver.email, token: secret })
    };
    Ok(roost.db.write_logged(log_line, transaction).await?)
}
