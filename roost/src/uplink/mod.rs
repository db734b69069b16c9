//! A wing's connection to its roost. It dials, dials again, and carries the channels that the roost announces to the daemon.

mod carry;

use std::convert::Infallible;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use airlock_actors::Channel;
use airlock_base::output::print_notice;
use airlock_base::{Context, StateDir, random};
use airlock_control::caller::Caller;
use airlock_control::channel;
use airlock_control::protocol::Request;
use airlock_control::uplink::{Brief, HostedRelay, Standing};
use airlock_daemon::access::enrolment::{Binding, Enrolment};
use airlock_daemon::access::{Access, parse_email};
use airlock_remote::line::Line;
use airlock_remote::static_key::StaticKey;
use governor::{Quota, RateLimiter};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::dial::Dialler;
use crate::fetch::PATIENCE;
use crate::quota::{Seats, rate};
use crate::wire::{Hello, MISSED_BEATS, Order, PROTOCOL, Welcome};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_HEARTBEAT: u64 = 300;
const MOST_STUN_SERVERS: usize = 4;
/// What a roost can have this wing do: four times what it lets one person ask for.
const ORDERS: Quota = rate(400, 4000);
const MOST_CHANNELS: usize = 512;
const MOST_CHANNELS_EACH: usize = 128;

pub struct Uplink {
    state: StateDir,
    caller: Caller,
    roost: Dialler,
    binding: Binding,
    /// As it was at the start.
    hosted_relay: HostedRelay,
    key: String,
    seats: Seats,
}

/// Serves as the daemon's uplink, until the daemon lets go.
pub async fn serve() -> Result<(), Error> {
    let adopt = || Channel::adopt(std::io::stdin().as_fd().try_clone_to_owned()?);
    let mut daemon = adopt().context("reach the daemon")?;
    let (Brief { state, caller, .. }, _) =
        daemon.receiver.receive().await.map_err(airlock_control::Error::LostDaemon)?;
    let state = StateDir::at(state)?;
    let enrolment = Enrolment::read(&state, Access::read(&state)?.owner.as_deref())?;
    let Enrolment { binding, token, roots, .. } =
        enrolment.ok_or_else(|| Error::Refused("this wing is not enrolled".to_owned()))?;
    let roost = Dialler::new(&caller.setting(&state)?, &binding.url, &token, &roots)?;
    tokio::select! {
        never = Uplink::new(state, caller, roost, binding)?.keep() => match never {},
        _ = daemon.receiver.receive::<()>() => Ok(()),
    }
}

impl Uplink {
    pub fn new(
        state: StateDir,
        caller: Caller,
        roost: Dialler,
        binding: Binding,
    ) -> Result<Arc<Self>, Error> {
        let (hosted_relay, key) =
            (Access::read(&state)?.wing.hosted_relay, StaticKey::of_machine(&state)?.fingerprint);
        let seats = Seats::new(MOST_CHANNELS_EACH, MOST_CHANNELS);
        Ok(Arc::new(Self { state, caller, roost, binding, hosted_relay, key, seats }))
    }

    pub async fn keep(self: Arc<Self>) -> Infallible {
        let (mut pause, mut last) = (FIRST_PAUSE, String::new());
        loop {
            let since = Instant::now();
            let Err(error) = self.attend().await;
            if error != last {
                print_notice(format_args!("{}: {error}", self.roost.url));
            }
            self.report(Some(error.clone())).await;
            last = error;
            if since.elapsed() > 2 * PATIENCE {
                pause = FIRST_PAUSE;
            }
            // The wings of a roost that has restarted are not to come back all at once.
            let share = random().map_or(1.0, |[byte]| f64::from(byte) / 255.0);
            tokio::time::sleep(pause.mul_f64(0.5 + share / 2.0)).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    async fn attend(self: &Arc<Self>) -> Result<Infallible, String> {
        let Line { mut outbound, mut inbound } =
            self.roost.line("/uplink/connect").await.map_err(|error| error.to_string())?;
        let silent = |_| "the roost has fallen silent".to_owned();
        outbound
            .json(&Hello { protocol: PROTOCOL, key: self.key.clone(), hosted_relay: self.hosted_relay })
            .await?;
        let Welcome { user, name, heartbeat_seconds, mut stun } =
            timeout(PATIENCE, inbound.json()).await.map_err(silent)??;
        if (&user, &name) != (&self.binding.user, &self.binding.name) {
            return Err(
                "the token is not that of this enrolment; run `airlock wing unenroll`, and enrol again"
                    .to_owned(),
            );
        }
        self.report(None).await;
        stun.truncate(MOST_STUN_SERVERS);
        let patience = MISSED_BEATS * Duration::from_secs(heartbeat_seconds.clamp(1, LONGEST_HEARTBEAT));
        let (hung_up, orders) = (CancellationToken::new(), RateLimiter::direct(ORDERS));
        let _hanging_up = hung_up.drop_guard_ref();
        loop {
            match timeout(patience, inbound.json()).await.map_err(silent)?? {
                Order::Beat => timeout(patience, outbound.json(&())).await.map_err(silent)??,
                // The roost tells its client that the wing did not answer.
                _ if orders.check().is_err() => {}
                Order::Open(opening) => {
                    drop(tokio::spawn(self.clone().carry(opening, stun.clone(), hung_up.clone())))
                }
                Order::KeptOut { user, purpose } => {
                    self.tell(Request::KeptOut(parse_email(&user)?, purpose)).await
                }
            }
        }
    }

    async fn report(&self, error: Option<String>) {
        self.tell(Request::Uplink(Standing {
            connected: error.is_none(),
            error,
            hosted_relay: Some(self.hosted_relay),
        }))
        .await;
    }

    async fn tell(&self, news: Request) {
        channel::ask(&self.state, &news).await.map_or_else(print_notice, drop);
    }
}
