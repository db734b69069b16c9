//! Forwards the frames of one channel between a remote user and the daemon.
//!
//! Every channel starts on the roost's relay. If the client sends a WebRTC offer, the channel then moves to a direct
//! connection.

use std::sync::Arc;

use airlock_actors::Channel;
use airlock_control::protocol::{ClientMessage, Reply, Request};
use airlock_control::remote_channel::ChannelRequest;
use airlock_control::roost_name::{InvalidRoostName, parse_roost_name};
use airlock_daemon::access::{InvalidEmail, parse_email};
use airlock_remote::channel::{ForwardOutcome, Frame, Transport, TransportError};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::context::UplinkContext;
use crate::direct::{Peer, PeerRole, SetupError};
use crate::limits::{ChannelLimiter, ChannelPermit, TooManyChannels};
use crate::transport::RequestError;
use crate::transport::safe_url::{UrlError, parse_origin};
use crate::wire::IncomingChannel;

#[derive(Debug, thiserror::Error)]
enum ForwardError {
    #[error("{0}")]
    InvalidTicket(InvalidRoostName),
    #[error("{0}")]
    InvalidUser(InvalidEmail),
    #[error(transparent)]
    InvalidOrigin(#[from] UrlError),
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(transparent)]
    TooManyChannels(#[from] TooManyChannels),
    #[error("the daemon has closed the channel")]
    DaemonClosed,
    #[error("{0}")]
    Connection(TransportError),
    #[error(transparent)]
    Direct(#[from] SetupError),
}

pub struct ChannelTask {
    pub context: Arc<UplinkContext>,
    pub channel_limiter: Arc<ChannelLimiter>,
    pub stun_servers: Vec<String>,
    /// A relayed channel ends with the connection to the roost, because the roost can then no longer revoke the user's
    /// access. A direct channel continues until its lease expires.
    pub roost_disconnected: CancellationToken,
}

/// A channel that has moved from the relay to a direct connection.
struct DirectChannel {
    _permit: ChannelPermit,
    daemon: Channel,
    client: Transport,
}

impl ChannelTask {
    pub async fn run(self, request: IncomingChannel) {
        let mut relay = match self.connect_to_relay(&request.ticket).await {
            Ok(relay) => relay,
            Err(error) => {
                warn!("{error}");
                return;
            }
        };
        let relayed = self.forward_relayed(request, &mut relay);
        match self.roost_disconnected.run_until_cancelled(relayed).await {
            Some(Ok(Some(direct))) => {
                tokio::spawn(relay.close(""));
                direct.forward().await;
            }
            Some(Ok(None)) => relay.close("").await,
            Some(Err(reason)) => relay.close(&reason.to_string()).await,
            None => {}
        }
    }

    async fn connect_to_relay(&self, ticket: &str) -> Result<Transport, ForwardError> {
        // The roost chooses the ticket. The rule for names ensures that it cannot change the rest of the URL.
        let ticket = parse_roost_name(ticket).map_err(ForwardError::InvalidTicket)?;
        Ok(self.context.roost.open_websocket(&format!("/uplink/channel/{ticket}")).await?)
    }

    /// Forwards frames until the channel moves to a direct connection. Returns `None` if the channel finishes first.
    async fn forward_relayed(
        &self,
        request: IncomingChannel,
        relay: &mut Transport,
    ) -> Result<Option<DirectChannel>, ForwardError> {
        // Requiring an email address keeps a roost from impersonating the local portal's user, whose name is not an
        // email address.
        let user = parse_email(&request.user).map_err(ForwardError::InvalidUser)?;
        let origin = parse_origin(&request.origin)?;
        let permit = self.channel_limiter.try_acquire(&user)?;
        let open_request = Request::OpenChannel(Box::new(ChannelRequest {
            caller: self.context.caller.clone(),
            user,
            origin,
            purpose: request.purpose,
            relayed: Some((request.claim, self.context.hosted_relay)),
        }));
        let mut daemon = airlock_control::async_client::open(&self.context.state, &open_request)
            .await
            .map_err(|_| ForwardError::DaemonClosed)?;
        let offer = match relay.forward(&mut daemon).await.map_err(ForwardError::Connection)? {
            ForwardOutcome::WebRtcOffer(offer) => offer,
            ForwardOutcome::Finished => return Ok(None),
        };
        let client = self.answer_offer(&offer, &mut daemon, relay).await?;
        Ok(Some(DirectChannel { _permit: permit, daemon, client }))
    }

    /// Starts the direct connection, and sends the WebRTC answer to the client. Only the daemon has the channel's keys,
    /// so the answer passes through the daemon to be encrypted.
    async fn answer_offer(
        &self,
        offer: &str,
        daemon: &mut Channel,
        relay: &mut Transport,
    ) -> Result<Transport, ForwardError> {
        let peer = Peer::bind(&self.stun_servers).await?;
        let answer = ClientMessage::WebRtcAnswer(peer.local_description.clone());
        let direct = peer.connect(offer, PeerRole::Wing)?;
        daemon.sender.send(&answer, &[]).await.map_err(|_| ForwardError::DaemonClosed)?;
        let Ok((Reply::Frame(encrypted_answer), _)) = daemon.receiver.receive().await else {
            return Err(ForwardError::DaemonClosed);
        };
        relay.outbound.send(Frame::Data(encrypted_answer.into())).await.map_err(ForwardError::Connection)?;
        Ok(direct)
    }
}

impl DirectChannel {
    async fn forward(mut self) {
        let reason = match self.client.forward(&mut self.daemon).await {
            // The channel has finished, or the daemon has passed on a second offer, which gets no answer.
            Ok(_) => String::new(),
            Err(reason) => reason.to_string(),
        };
        drop(self.daemon);
        self.client.close(&reason).await;
    }
}
