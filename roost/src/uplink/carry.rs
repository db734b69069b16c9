//! Carries one channel between the daemon and the relay and then, if its client has signalled, a direct connection.

use std::sync::Arc;

use airlock_actors::Channel;
use airlock_base::output::print_notice;
use airlock_control::channel;
use airlock_control::label::parse_label;
use airlock_control::protocol::{Remark, Reply, Request};
use airlock_control::purpose::Carriage;
use airlock_daemon::access::parse_email;
use airlock_remote::line::{DAEMON_GONE, Frame, Line};
use tokio_util::sync::CancellationToken;

use super::Uplink;
use crate::direct::Peer;
use crate::fetch::parse_origin;
use crate::quota::Seat;
use crate::wire::Opening;

impl Uplink {
    /// What is relayed ends with the connection to the roost, which can then no longer say who has lost access.
    /// What is direct ends with its lease.
    pub(super) async fn carry(
        self: Arc<Self>,
        opening: Opening,
        stun: Vec<String>,
        hung_up: CancellationToken,
    ) {
        let dialling = async {
            let path = format!("/uplink/channel/{}", parse_label(&opening.ticket)?);
            self.roost.line(&path).await.map_err(|error| error.to_string())
        };
        let mut relay = match dialling.await {
            Ok(relay) => relay,
            Err(error) => return print_notice(error),
        };
        let relaying = hung_up.run_until_cancelled(self.relay(opening, &stun, &mut relay)).await;
        let (_seat, mut daemon, mut direct) = match relaying {
            Some(Ok(going_on)) => going_on,
            Some(Err(reason)) => return relay.close(&reason).await,
            None => return,
        };
        tokio::spawn(relay.close(""));
        let reason = direct.carry(&mut daemon).await.err().unwrap_or_default();
        drop(daemon);
        direct.close(&reason).await;
    }

    async fn relay(
        &self,
        opening: Opening,
        stun: &[String],
        relay: &mut Line,
    ) -> Result<(Seat, Channel, Line), String> {
        // A roost cannot name the local portal's user, who has no address.
        let (user, origin) = (parse_email(&opening.user)?, parse_origin(&opening.origin)?);
        let seat = self.seats.take(&user)?;
        let relayed = Some((opening.claim, self.hosted_relay));
        let carriage =
            Carriage { caller: self.caller.clone(), user, origin, purpose: opening.purpose, relayed };
        let mut daemon =
            channel::open(&self.state, &Request::Carry(Box::new(carriage))).await.map_err(|_| DAEMON_GONE)?;
        let offer = relay.carry(&mut daemon).await?;
        let peer = Peer::new(stun).await?;
        let answer = Remark::Answer(peer.description.clone());
        let direct = peer.connect(&offer, false)?;
        daemon.sender.send(&answer, &[]).await.map_err(|_| DAEMON_GONE)?;
        let Ok((Reply::Frame(last), _)) = daemon.receiver.receive().await else {
            return Err(DAEMON_GONE.to_owned());
        };
        relay.outbound.send(Frame::Data(last.into())).await?;
        Ok((seat, daemon, direct))
    }
}
