//! A channel between a person and a wing, for as long as the person may have it. Its frames are ciphertext.

use std::convert::Infallible;
use std::time::Duration;

use airlock_base::output::print_notice;
use airlock_control::purpose::{NO_RELAY, Purpose};
use airlock_control::uplink::HostedRelay;
use airlock_remote::line::{Frame, Inbound, Line, Outbound};
use airlock_remote::portal::entry::new_token;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout_at};

use super::Roost;
use super::db::wings::Wing;
use super::holder::Person;
use super::refusal::forbidden;
use crate::quota::Seat;
use crate::wire::Order::KeptOut;
use crate::wire::{MISSED_BEATS, Opening};

/// All that passes one way while a client signals: a handshake, and an offer or its answer.
const SIGNAL_BYTES: usize = 8 << 10;
/// The same for passkey ceremonies.
const PASSKEY_BYTES: usize = 256 << 10;
const SIGNAL_TIME: Duration = Duration::from_secs(30);

pub struct Grant<'a> {
    roost: &'a Roost,
    person: &'a Person,
    pub wing: Wing,
    _seat: Seat,
}

/// Returns also the line to the wing.
pub async fn open<'a>(
    roost: &'a Roost,
    person: &'a Person,
    name: &str,
    origin: String,
    purpose: Purpose,
) -> Result<(Grant<'a>, Line), String> {
    let (wing, user) = (roost.wing(person, name).await?, person.email.clone());
    if !purpose.passes(wing.listing.hosted_relay) {
        let unrecorded = roost
            .board
            .order(&wing.id, KeptOut { user, purpose: purpose.clone() })
            .map_or(", which could not be told", |()| "");
        print_notice(format_args!(
            "{} was refused a {} channel by hosted_relay of {name}{unrecorded}",
            person.email,
            purpose.name()
        ));
        roost.metrics.kept_out.inc();
        return Err(NO_RELAY.to_owned());
    }
    let (seat, ticket) = (roost.board.seats.take(&user)?, new_token().map_err(|error| error.to_string())?);
    let line = roost
        .board
        .call(&wing.id, Opening { ticket, user, claim: wing.listing.role, origin, purpose })
        .await?;
    Ok((Grant { roost, person, wing, _seat: seat }, line))
}

impl Grant<'_> {
    /// Does `work` unless the person's token or role ends first.
    pub async fn during<T>(&self, work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
        let is_unchanged = || async {
            let now = self.roost.wing(self.person, &self.wing.listing.name).await?;
            let is_same = now.id == self.wing.id && now.listing.role == self.wing.listing.role;
            is_same
                .then_some(())
                .ok_or_else(|| forbidden("your role on this wing has changed; connect again"))
        };
        self.roost.while_valid(&self.person.token, is_unchanged, work).await
    }
}

pub async fn serve(
    roost: &Roost,
    person: &Person,
    name: &str,
    origin: String,
    purpose: Purpose,
    mut client: Line,
) {
    // The roost cannot read what passes under these purposes, but it can see that it is too much.
    let (most, time) = match purpose {
        Purpose::Signal => (SIGNAL_BYTES, SIGNAL_TIME),
        _ if purpose.passes(HostedRelay::Deny) => (PASSKEY_BYTES, Duration::MAX),
        _ => (usize::MAX, Duration::MAX),
    };
    let (grant, mut wing) = match open(roost, person, name, origin, purpose).await {
        Ok(opened) => opened,
        Err(reason) => return client.close(&reason).await,
    };
    let passing = async {
        tokio::select! {
            ended = pass(&grant, &mut client.inbound, &mut wing.outbound, most) => ended,
            ended = pass(&grant, &mut wing.inbound, &mut client.outbound, most) => ended,
            () = tokio::time::sleep(time) => Err("signalling has taken too long".to_owned()),
        }
    };
    let Err(reason) = grant.during(passing).await;
    tokio::join!(client.close(&reason), wing.close(""));
}

async fn pass(
    Grant { roost, person, .. }: &Grant<'_>,
    from: &mut Inbound,
    to: &mut Outbound,
    mut left: usize,
) -> Result<Infallible, String> {
    let heartbeat = roost.config.heartbeat;
    let (mut pings, mut heard) = (interval_at(Instant::now() + heartbeat, heartbeat), Instant::now());
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let frame = tokio::select! {
            biased;
            _ = pings.tick() => Frame::Ping,
            frame = timeout_at(heard + MISSED_BEATS * heartbeat, from.hear()) => {
                let frame = frame.map_err(|_| "the other end has fallen silent")??;
                heard = Instant::now();
                let Some(frame) = frame else { continue };
                left = left.checked_sub(frame.len()).ok_or("that is more than a channel of this purpose carries")?;
                roost.rates.pace(&person.email, frame.len()).await?;
                roost.metrics.relayed.inc_by(frame.len() as u64);
                Frame::Data(frame)
            }
        };
        if to.send(frame).await.is_err() {
            // The other direction has that end's last frames to pass on, and then finds it closed.
            tokio::time::sleep(heartbeat).await;
            return Err("the other end has gone".to_owned());
        }
    }
}
