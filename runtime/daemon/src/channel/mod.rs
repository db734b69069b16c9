//! The remote plane: an end-to-end channel from a client to the daemon, and the portal that carries it on this machine.
//!
//! The channel ends in the daemon, so whatever carries it, [`portal`] and the roost included, sees only ciphertext. This file
//! is the daemon's side of one channel.

pub mod agent;
pub mod ceremony;
pub mod dashboard;
pub mod feed;
pub mod link;
pub mod terminal;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use airlock_actors::audit::Event;
use airlock_actors::{Channel, Daemon, unblock};
use airlock_base::StateDir;
use airlock_control::protocol::Reply;
use airlock_control::purpose::{Carriage, NO_RELAY, Purpose};
use airlock_remote::cipher::Fault;
use airlock_remote::static_key::StaticKey;
use serde_json::json;
use sha2::Digest;

use self::ceremony::Ceremony;
use self::link::Link;
use crate::access::{Moment, Visit, Visitor};
use crate::operations::{Desk, Operations};

const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
/// How often a token and a lease are looked at, since a timer does not run while the machine sleeps.
const TOKEN_CHECK: Duration = Duration::from_secs(1);
const LOCKED: &str = "this machine is locked; sign in with a passkey";

/// The machine's id and name, as JSON. It blocks.
pub fn introduce(state: &StateDir) -> Result<String, String> {
    let key = StaticKey::of_machine(state).map_err(|error| error.to_string())?;
    Ok(json!({"id": key.fingerprint, "name": rustix::system::uname().nodename().to_string_lossy()})
        .to_string())
}

/// Serves a channel to its end. The carrier can read the reply, so that says nothing of what was carried.
pub async fn serve(
    operations: Arc<Operations>,
    daemon: Daemon,
    Carriage { caller, user, origin, purpose, relayed }: Carriage,
    carrier: &mut Channel,
) -> io::Result<Reply> {
    let state = operations.state.clone();
    let key = match unblock(move || StaticKey::of_machine(&state)).await {
        Ok(key) => key,
        Err(error) => return Ok(Reply::Refused(error.to_string())),
    };
    let refusal =
        |reason| Event::RelayRefuse { user: user.clone(), purpose: purpose.name(), reason, by: "wing" };
    if relayed.is_some_and(|(_, relay)| !purpose.passes(relay)) {
        daemon.record(refusal("hosted-relay")).await?;
        return Ok(Reply::Refused(NO_RELAY.to_owned()));
    }
    let is_agent = matches!(purpose, Purpose::Signal | Purpose::Mcp);
    let visit = Visit { user: user.clone(), is_agent, claim: relayed.map(|(claim, _)| claim) };
    let desk = Desk { operations, daemon, caller: caller.into(), visit: Some(visit.clone()) };
    let serving = async {
        let since = Moment::now();
        let greeting = Link::accept(carrier, &key, purpose.prologue(&key.fingerprint));
        let (mut link, key) =
            tokio::time::timeout(HANDSHAKE_TIME, greeting).await.map_err(|_| Fault::Handshake)??;
        let visitor = Visitor { user: user.clone(), key, is_agent };
        match attend(
            &Stay { desk: &desk, visit: &visit, visitor, origin: &origin, since },
            &purpose,
            &mut link,
        )
        .await
        {
            Err(Fault::Refused(message)) => {
                link.outbound.send(&json!({"type": "refused", "message": message})).await
            }
            ended => ended,
        }
    };
    let ended = tokio::select! {
        ended = serving => ended,
        () = desk.daemon.root().ending() => return Ok(Reply::Closing),
    };
    let reason = match ended {
        Ok(()) | Err(Fault::Refused(_)) => return Ok(Reply::Done),
        Err(Fault::Carrier(error)) => return Err(error),
        Err(Fault::Handshake) => "handshake",
        Err(Fault::Forged) => "forged-frame",
        Err(Fault::Unfit) => "unfit-message",
    };
    if relayed.is_some() {
        desk.daemon.record(refusal(reason)).await?;
    }
    desk.daemon.record(Event::ChannelRefuse { user, purpose: purpose.name(), reason }).await?;
    Ok(Reply::Refused(reason.to_owned()))
}

/// A client, from the end of its handshake.
struct Stay<'a> {
    desk: &'a Desk,
    visit: &'a Visit,
    visitor: Visitor,
    origin: &'a str,
    /// When the carrier said who it is.
    since: Moment,
}

async fn attend(stay: &Stay<'_>, purpose: &Purpose, link: &mut Link<'_>) -> Result<(), Fault> {
    let desk = stay.desk;
    desk.operations.read_passkeys().await?;
    let serving = async {
        match purpose {
            Purpose::Passkey => Ceremony::new(stay).serve(link).await,
            Purpose::Control => dashboard::serve(desk, link).await,
            Purpose::Terminal(id) => terminal::serve(desk, id, link).await,
            Purpose::Signal => {
                agent::signal(desk, link).await?;
                agent::serve(desk, link).await
            }
            Purpose::Mcp => agent::serve(desk, link).await,
        }
    };
    // The gate is asked first at each turn, so nothing passes once `wing lock` has returned.
    tokio::select! {
        biased;
        refusal = stay.shut_out(purpose) => refusal,
        ended = serving => ended,
    }
}

impl Stay<'_> {
    fn passes_the_gate(&self) -> Result<bool, String> {
        let operations = &self.desk.operations;
        operations.gate.admits(&self.visitor, operations.access()?.wing.auth_ttl)
    }

    /// Returns once the client may stay no longer.
    async fn shut_out(&self, purpose: &Purpose) -> Result<(), Fault> {
        let operations = &self.desk.operations;
        loop {
            let (refreshed, access) = (operations.gate.refreshed(), operations.access()?);
            access.rights_of(self.visit)?;
            if self.visit.is_agent && self.since.age() >= access.wing.direct_mcp.lease {
                return Err("the lease on this client's identity has ended; call again".to_owned().into());
            }
            if *purpose != Purpose::Passkey && !self.passes_the_gate()? {
                return Err(match access.roost.as_ref().filter(|_| self.visit.is_agent) {
                    Some(roost) => format!(
                        "this machine is locked; the user can approve this client with a passkey, at {}/wing/{}?approve={}",
                        self.origin, roost.name, self.visitor.key
                    ),
                    None => LOCKED.to_owned(),
                }
                .into());
            }
            tokio::time::timeout(TOKEN_CHECK, refreshed).await.ok();
        }
    }
}

/// Reads what a client has sent as each purpose would.
#[cfg(feature = "faults")]
pub fn parse_for_fuzzing(bytes: &[u8]) {
    fn parse<T: serde::de::DeserializeOwned>(bytes: &[u8]) {
        drop(airlock_remote::cipher::parse::<T>(bytes, &mut Vec::new(), airlock_remote::call::LARGEST_CALL));
    }
    parse::<link::Call>(bytes);
    parse::<agent::Signal>(bytes);
    parse::<ceremony::Request>(bytes);
    parse::<terminal::Request>(bytes);
}
