//! The WebSockets of browsers and devices. The roost forwards their frames to a wing and back, and cannot decrypt them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use airlock_control::remote_channel::Purpose;
use airlock_control::uplink::HostedRelay;
use airlock_remote::channel::{Frame, FrameReceiver, FrameSender, Transport};
use airlock_remote::portal::credentials::SUBPROTOCOL;
use airlock_remote::portal::origin::Origin;
use axum::extract::{Path, Query, State, WebSocketUpgrade};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use serde::Deserialize;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout_at};

use super::channel::open_channel;
use super::error::RelayError;
use crate::server::db::tokens::TokenKind;
use crate::server::http_error::{HttpError, HttpResult};
use crate::server::state::{Roost, RoostState, User};
use crate::wire::MAX_MISSED_HEARTBEATS;

/// Enough for a handshake and a WebRTC offer or answer.
const MAX_SIGNAL_BYTES: usize = 8 << 10;
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(30);
/// Enough for a handshake and passkey ceremonies.
const MAX_PASSKEY_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
struct ChannelQuery {
    purpose: Option<String>,
    session: Option<String>,
}

/// The limits of one channel. The purposes that `hosted_relay: deny` still allows are limited, because the roost cannot
/// read the frames to check that a channel is used only for its purpose.
struct ChannelLimits {
    max_bytes_each_way: usize,
    max_duration: Duration,
}

impl ChannelLimits {
    fn for_purpose(purpose: &Purpose) -> Self {
        if *purpose == Purpose::Signaling {
            Self { max_bytes_each_way: MAX_SIGNAL_BYTES, max_duration: SIGNAL_TIMEOUT }
        } else if purpose.may_be_relayed(HostedRelay::Deny) {
            Self { max_bytes_each_way: MAX_PASSKEY_BYTES, max_duration: Duration::MAX }
        } else {
            Self { max_bytes_each_way: usize::MAX, max_duration: Duration::MAX }
        }
    }
}

pub fn routes() -> Router<Arc<Roost>> {
    Router::new().route("/api/wings/{name}/channel", get(accept_client))
}

/// The WebSocket is accepted before the wing is looked up, because a web page cannot read why a WebSocket was rejected,
/// but can read why a WebSocket was closed.
async fn accept_client(
    State(roost): RoostState,
    user: User,
    Extension(Origin(origin)): Extension<Origin>,
    Path(wing_name): Path<String>,
    Query(query): Query<ChannelQuery>,
    upgrade: WebSocketUpgrade,
) -> HttpResult<Response> {
    let purpose = match (user.token.kind, query.purpose.as_deref()) {
        (TokenKind::Browser, name) => {
            Purpose::from_browser_query(name, query.session).map_err(HttpError::InvalidPurpose)?
        }
        (_, Some("signal")) => Purpose::Signaling,
        _ => return Err(HttpError::DeviceMayOnlySignal),
    };
    Ok(Transport::accept_websocket(upgrade.protocols([SUBPROTOCOL]), move |client| async move {
        relay_channel(&roost, &user, &wing_name, origin, purpose, client).await;
    }))
}

async fn relay_channel(
    roost: &Roost,
    user: &User,
    wing_name: &str,
    origin: String,
    purpose: Purpose,
    mut client: Transport,
) {
    let ChannelLimits { max_bytes_each_way, max_duration } = ChannelLimits::for_purpose(&purpose);
    let (access, mut wing) = match open_channel(roost, user, wing_name, origin, purpose).await {
        Ok(channel) => channel,
        Err(error) => return client.close(&error.to_string()).await,
    };
    let forward_both_ways = async {
        let to_wing = forward(roost, user, &mut client.inbound, &mut wing.outbound, max_bytes_each_way);
        let to_client = forward(roost, user, &mut wing.inbound, &mut client.outbound, max_bytes_each_way);
        tokio::select! {
            result = to_wing => result,
            result = to_client => result,
            () = tokio::time::sleep(max_duration) => Err(RelayError::SignalTimeout),
        }
    };
    let Err(error) = access.run_until_revoked(forward_both_ways).await;
    let reason = error.to_string();
    tokio::join!(client.close(&reason), wing.close(""));
}

/// Forwards frames in one direction, and pings the destination at each heartbeat.
async fn forward(
    roost: &Roost,
    user: &User,
    source: &mut FrameReceiver,
    destination: &mut FrameSender,
    mut remaining_bytes: usize,
) -> Result<Infallible, RelayError> {
    let heartbeat = roost.config.heartbeat;
    let mut pings = interval_at(Instant::now() + heartbeat, heartbeat);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut last_received = Instant::now();
    loop {
        let idle_deadline = last_received + MAX_MISSED_HEARTBEATS * heartbeat;
        let frame = tokio::select! {
            biased;
            _ = pings.tick() => Frame::Ping,
            received = timeout_at(idle_deadline, source.receive_or_ping()) => {
                let received = received.map_err(|_| RelayError::PeerTimeout)?;
                last_received = Instant::now();
                // A ping or a pong has no data, and is not forwarded.
                let Some(data) = received.map_err(RelayError::Connection)? else { continue };
                remaining_bytes = remaining_bytes.checked_sub(data.len()).ok_or(RelayError::SizeLimit)?;
                roost.rate_limits.throttle_relay(&user.email, data.len()).await?;
                roost.metrics.relayed_bytes.inc_by(data.len() as u64);
                Frame::Data(data)
            }
        };
        if destination.send(frame).await.is_err() {
            // Give the opposite direction time to forward the destination's last frames and its close reason.
            tokio::time::sleep(heartbeat).await;
            return Err(RelayError::PeerDisconnected);
        }
    }
}
