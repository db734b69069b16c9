//! The uplink's long-lived WebSocket to the roost, and the loop that reconnects it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use airlock_base::random;
use airlock_control::protocol::Request;
use airlock_control::uplink::UplinkStatus;
use airlock_daemon::access::{InvalidEmail, parse_email};
use airlock_remote::channel::{Transport, TransportError};
use governor::{Quota, RateLimiter};
use tokio::time::error::Elapsed;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::channel::ChannelTask;
use super::context::UplinkContext;
use crate::limits::{ChannelLimiter, rate_limit};
use crate::transport::RequestError;
use crate::transport::http::REQUEST_TIMEOUT;
use crate::wire::{MAX_MISSED_HEARTBEATS, PROTOCOL_VERSION, UplinkHello, UplinkMessage, UplinkWelcome};

const MIN_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// An attempt that lasts longer than the timeouts for connecting and for the welcome must have connected.
const BACKOFF_RESET_TIME: Duration = REQUEST_TIMEOUT.saturating_mul(2);
const MAX_HEARTBEAT_SECONDS: u64 = 300;
const MAX_STUN_SERVERS: usize = 4;
/// Limits the work that a roost can cause on this wing. It is four times the roost's own limit for one user.
const MESSAGE_RATE: Quota = rate_limit(400, 4000);
const MAX_CHANNELS: usize = 512;
const MAX_CHANNELS_PER_USER: usize = 128;

#[derive(Debug, thiserror::Error)]
enum DisconnectReason {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("{0}")]
    Connection(TransportError),
    #[error("the roost has stopped responding")]
    Timeout(#[from] Elapsed),
    #[error("the token does not belong to this enrolment; run `airlock wing unenroll`, and enroll again")]
    WrongEnrolment,
    #[error("{0}")]
    InvalidUser(InvalidEmail),
}

struct Uplink {
    context: Arc<UplinkContext>,
    /// Direct channels outlive a connection to the roost, so all connections share the limiter.
    channel_limiter: Arc<ChannelLimiter>,
}

/// Connects to the roost, and reconnects with exponential backoff after every failure.
pub async fn stay_connected(context: UplinkContext) -> Infallible {
    let uplink = Uplink {
        context: Arc::new(context),
        channel_limiter: Arc::new(ChannelLimiter::new(MAX_CHANNELS_PER_USER, MAX_CHANNELS)),
    };
    let mut backoff = MIN_BACKOFF;
    let mut last_logged = String::new();
    loop {
        let started = Instant::now();
        let Err(reason) = uplink.connect_and_serve().await;
        let message = reason.to_string();
        if message != last_logged {
            warn!("{}: {message}", uplink.context.roost.url);
            last_logged.clone_from(&message);
        }
        uplink.report_status(Some(message)).await;
        if started.elapsed() > BACKOFF_RESET_TIME {
            backoff = MIN_BACKOFF;
        }
        tokio::time::sleep(with_jitter(backoff)).await;
        backoff = MAX_BACKOFF.min(2 * backoff);
    }
}

/// Returns between half of `delay` and all of it, so that the wings of a restarted roost do not all reconnect at once.
fn with_jitter(delay: Duration) -> Duration {
    let Ok([byte]) = random::<1>() else { return delay };
    let fraction = f64::from(byte) / f64::from(u8::MAX);
    delay.mul_f64(0.5 + fraction / 2.0)
}

impl Uplink {
    async fn connect_and_serve(&self) -> Result<Infallible, DisconnectReason> {
        let mut connection = self.context.roost.open_websocket("/uplink/connect").await?;
        let welcome = self.handshake(&mut connection).await?;
        self.report_status(None).await;
        self.handle_messages(connection, welcome).await
    }

    async fn handshake(&self, connection: &mut Transport) -> Result<UplinkWelcome, DisconnectReason> {
        let UplinkContext { info, hosted_relay, fingerprint, .. } = &*self.context;
        let hello =
            UplinkHello { protocol: PROTOCOL_VERSION, key: fingerprint.clone(), hosted_relay: *hosted_relay };
        connection.outbound.send_json(&hello).await.map_err(DisconnectReason::Connection)?;
        let welcome: UplinkWelcome = timeout(REQUEST_TIMEOUT, connection.inbound.receive_json())
            .await?
            .map_err(DisconnectReason::Connection)?;
        if welcome.user != info.user || welcome.name != info.name {
            return Err(DisconnectReason::WrongEnrolment);
        }
        Ok(welcome)
    }

    async fn handle_messages(
        &self,
        mut connection: Transport,
        welcome: UplinkWelcome,
    ) -> Result<Infallible, DisconnectReason> {
        let mut stun_servers = welcome.stun;
        stun_servers.truncate(MAX_STUN_SERVERS);
        let heartbeat = Duration::from_secs(welcome.heartbeat_seconds.clamp(1, MAX_HEARTBEAT_SECONDS));
        let idle_timeout = MAX_MISSED_HEARTBEATS * heartbeat;
        let rate_limiter = RateLimiter::direct(MESSAGE_RATE);
        let disconnected = CancellationToken::new();
        let _cancel_on_return = disconnected.drop_guard_ref();
        loop {
            let message = timeout(idle_timeout, connection.inbound.receive_json()).await?;
            match message.map_err(DisconnectReason::Connection)? {
                UplinkMessage::Heartbeat => {
                    let reply = connection.outbound.send_json(&());
                    timeout(idle_timeout, reply).await?.map_err(DisconnectReason::Connection)?;
                }
                // The message is dropped. The roost then reports to its client that the wing did not respond.
                _ if rate_limiter.check().is_err() => {}
                UplinkMessage::OpenChannel(request) => {
                    let task = ChannelTask {
                        context: self.context.clone(),
                        channel_limiter: self.channel_limiter.clone(),
                        stun_servers: stun_servers.clone(),
                        roost_disconnected: disconnected.clone(),
                    };
                    tokio::spawn(task.run(request));
                }
                UplinkMessage::RelayDenied { user, purpose } => {
                    let user = parse_email(&user).map_err(DisconnectReason::InvalidUser)?;
                    self.notify_daemon(Request::ReportRelayRefusal(user, purpose)).await;
                }
            }
        }
    }

    /// Updates what `airlock wing status` shows. `error` is `None` while the uplink is connected.
    async fn report_status(&self, error: Option<String>) {
        let status =
            UplinkStatus { connected: error.is_none(), error, hosted_relay: Some(self.context.hosted_relay) };
        self.notify_daemon(Request::ReportUplink(status)).await;
    }

    async fn notify_daemon(&self, notification: Request) {
        if let Err(error) = airlock_control::async_client::request(&self.context.state, &notification).await {
            warn!("{error}");
        }
    }
}
