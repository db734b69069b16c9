//! The WebSockets of wings: one long-lived connection for each uplink, and another for each channel.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use airlock_remote::channel::{FrameReceiver, FrameSender, Transport, parse_fingerprint};
use axum::Router;
use axum::extract::{Path, State, WebSocketUpgrade};
use axum::response::Response;
use axum::routing::get;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{MissedTickBehavior, timeout};
use tracing::info;

use super::error::RelayError;
use super::revocation::{check_token, run_until_revoked};
use crate::server::auth::WingToken;
use crate::server::db::tokens::{Token, sanitize_label};
use crate::server::db::wings;
use crate::server::http_error::{HttpError, HttpResult};
use crate::server::state::{Roost, RoostState};
use crate::wire::{MAX_MISSED_HEARTBEATS, PROTOCOL_VERSION, UplinkHello, UplinkMessage, UplinkWelcome};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);

pub fn routes() -> Router<Arc<Roost>> {
    Router::new()
        .route("/uplink/connect", get(accept_uplink))
        .route("/uplink/channel/{ticket}", get(accept_channel))
}

/// Accepts the WebSocket that an uplink opens in response to [`UplinkMessage::OpenChannel`].
async fn accept_channel(
    State(roost): RoostState,
    WingToken(token): WingToken,
    Path(ticket): Path<String>,
    upgrade: WebSocketUpgrade,
) -> HttpResult<Response> {
    let requester = roost.connected_wings.redeem_ticket(token.id, ticket).ok_or(HttpError::NoSuchTicket)?;
    Ok(Transport::accept_websocket(upgrade, |connection| async move {
        // If the requester has stopped waiting, the connection is dropped, which closes it.
        requester.send(connection).ok();
    }))
}

async fn accept_uplink(
    State(roost): RoostState,
    WingToken(token): WingToken,
    upgrade: WebSocketUpgrade,
) -> Response {
    Transport::accept_websocket(upgrade, move |mut connection| async move {
        let Err(error) = serve_uplink(&roost, &token, &mut connection).await;
        connection.close(&error.to_string()).await;
    })
}

async fn serve_uplink(
    roost: &Roost,
    token: &Token,
    connection: &mut Transport,
) -> Result<Infallible, RelayError> {
    let name = receive_hello(roost, token, &mut connection.inbound).await?;
    let heartbeat = roost.config.heartbeat;
    let welcome = UplinkWelcome {
        user: token.email.clone(),
        name: name.clone(),
        heartbeat_seconds: heartbeat.as_secs(),
        stun: roost.config.stun_servers.clone(),
    };
    let mut queue = roost.connected_wings.register(&token.id);
    info!("the wing {name} has connected");

    // Has one permit for each heartbeat that the wing has not yet replied to.
    let expected_replies = Semaphore::new(0);
    let Transport { outbound, inbound } = connection;
    let send_and_receive = async {
        tokio::select! {
            result = send_messages(outbound, &welcome, &mut queue, heartbeat, &expected_replies) => result,
            result = receive_heartbeat_replies(inbound, heartbeat, &expected_replies) => result,
        }
    };
    let Err(error) = run_until_revoked(roost, || check_token(roost, token), send_and_receive).await;

    roost.connected_wings.unregister(&token.id, queue);
    info!("the wing {name} has disconnected: {}", sanitize_label(&error.to_string()));
    Err(error)
}

/// Validates and stores the wing's hello, and returns the wing's name.
async fn receive_hello(
    roost: &Roost,
    token: &Token,
    inbound: &mut FrameReceiver,
) -> Result<String, RelayError> {
    let hello: UplinkHello = timeout(HELLO_TIMEOUT, inbound.receive_json())
        .await
        .map_err(|_| RelayError::HelloTimeout)?
        .map_err(RelayError::Connection)?;
    if hello.protocol != PROTOCOL_VERSION {
        return Err(RelayError::WrongProtocol(hello.protocol));
    }
    let fingerprint = parse_fingerprint(&hello.key).map_err(RelayError::InvalidFingerprint)?;
    let id = token.id.clone();
    Ok(roost.db.write(move |db| wings::record_hello(db, &id, &fingerprint, hello.hosted_relay)).await?)
}

/// Sends the welcome, and then the queued messages and the heartbeats.
async fn send_messages(
    outbound: &mut FrameSender,
    welcome: &UplinkWelcome,
    queue: &mut mpsc::Receiver<Box<UplinkMessage>>,
    heartbeat: Duration,
    expected_replies: &Semaphore,
) -> Result<Infallible, RelayError> {
    outbound.send_json(welcome).await.map_err(RelayError::Connection)?;
    let mut heartbeats = tokio::time::interval(heartbeat);
    heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let message = tokio::select! {
            message = queue.recv() => *message.ok_or(RelayError::Replaced)?,
            _ = heartbeats.tick() => {
                expected_replies.add_permits(1);
                UplinkMessage::Heartbeat
            }
        };
        outbound.send_json(&message).await.map_err(RelayError::Connection)?;
    }
}

/// A wing may send only one message for each heartbeat, so it cannot flood the roost.
async fn receive_heartbeat_replies(
    inbound: &mut FrameReceiver,
    heartbeat: Duration,
    expected_replies: &Semaphore,
) -> Result<Infallible, RelayError> {
    loop {
        timeout(MAX_MISSED_HEARTBEATS * heartbeat, inbound.receive())
            .await
            .map_err(|_| RelayError::UplinkTimeout)?
            .map_err(RelayError::Connection)?;
        expected_replies.try_acquire().map_err(|_| RelayError::UnexpectedMessage)?.forget();
    }
}
