//! The remote plane: an end-to-end channel from a browser to the daemon, and the portal that carries it.
//!
//! The channel ends in the daemon, so whatever carries it, [`portal`] included, sees only ciphertext. This file is the
//! daemon's side of one channel.

mod ceremony;
mod dashboard;
mod feed;
mod link;
pub mod local_tls;
pub mod machine_key;
pub mod portal;
mod terminal;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use airlock_actors::audit::Event;
use airlock_actors::{Channel, Daemon};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use self::ceremony::Ceremony;
use self::link::{Fault, Link};
use self::machine_key::MachineKey;
use crate::access::Visitor;
use crate::control::protocol::Reply;
use crate::operations::{Caller, Desk, Operations};
use crate::state_dir::StateDir;

const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
/// How often a token is looked at, since a timer does not run while the machine sleeps.
const TOKEN_CHECK: Duration = Duration::from_secs(1);
const LOCKED: &str = "this machine is locked; sign in with a passkey";

/// What a channel is for. Each has messages of its own, and any other ends the channel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// Registering and signing in: all that a locked wing does for a stranger.
    Passkey,
    /// Cards, the feed, and calls of the operations.
    Control,
    /// The terminal of the session with this id.
    Terminal(String),
}

impl Purpose {
    fn name(&self) -> &'static str {
        match self {
            Self::Passkey => "passkey",
            Self::Control => "control",
            Self::Terminal(_) => "terminal",
        }
    }

    /// Both ends mix this into the handshake, which fails if the carrier has told them different things.
    fn prologue(&self, machine: &str) -> String {
        let session = if let Self::Terminal(id) = self { id } else { "" };
        json!(["airlock channel 1", machine, self.name(), session]).to_string()
    }
}

/// What a carrier says of a channel.
#[derive(Debug, Serialize, Deserialize)]
pub struct Carriage {
    /// The carrier's process, in whose place sessions are started.
    pub caller: Caller,
    pub user: String,
    /// That of the page.
    pub origin: String,
    pub purpose: Purpose,
}

/// 128 bits of a digest, for people to compare.
pub fn fingerprint(bytes: &[u8]) -> String {
    Sha256::digest(bytes)[..16].chunks(2).map(hex::encode).collect::<Vec<_>>().join("-")
}

fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

/// The machine's id and name, as JSON.
pub fn introduce(state: &StateDir) -> Result<String, String> {
    let key = MachineKey::ensure(state).map_err(|error| error.to_string())?;
    Ok(json!({"id": key.fingerprint, "name": rustix::system::uname().nodename().to_string_lossy()})
        .to_string())
}

/// Serves a channel to its end. The carrier can read the reply, so that says nothing of what was carried.
pub async fn serve(
    operations: Arc<Operations>,
    daemon: Daemon,
    Carriage { caller, user, origin, purpose }: Carriage,
    carrier: &mut Channel,
) -> io::Result<Reply> {
    let key = match MachineKey::ensure(&operations.state) {
        Ok(key) => key,
        Err(error) => return Ok(Reply::Refused(error.to_string())),
    };
    let desk = Desk { operations, daemon, caller: caller.into(), operator: Some(user.clone()) };
    let serving = async {
        let greeting = Link::accept(carrier, &key, purpose.prologue(&key.fingerprint));
        let (mut link, key) =
            tokio::time::timeout(HANDSHAKE_TIME, greeting).await.map_err(|_| Fault::Handshake)??;
        match attend(&desk, &Visitor { user: user.clone(), key }, &origin, &purpose, &mut link).await {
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
    desk.daemon.record(Event::ChannelRefuse { user, purpose: purpose.name(), reason }).await?;
    Ok(Reply::Refused(reason.to_owned()))
}

async fn attend(
    desk: &Desk,
    visitor: &Visitor,
    origin: &str,
    purpose: &Purpose,
    link: &mut Link<'_>,
) -> Result<(), Fault> {
    desk.operations.gate.refresh(&desk.operations.state)?;
    let session = match purpose {
        Purpose::Passkey => return Ceremony::new(desk, visitor, origin).serve(link).await,
        Purpose::Control => None,
        Purpose::Terminal(id) => Some(id),
    };
    let serving = async {
        match session {
            Some(id) => terminal::serve(desk, id, link).await,
            None => dashboard::serve(desk, link).await,
        }
    };
    // The gate is asked first at each turn, so nothing passes once `wing lock` has returned.
    tokio::select! {
        biased;
        refusal = shut_out(&desk.operations, visitor) => refusal,
        ended = serving => ended,
    }
}

fn admits(operations: &Operations, visitor: &Visitor) -> Result<bool, String> {
    operations.gate.admits(visitor, operations.access()?.wing.auth_ttl)
}

/// Returns once the gate does not admit the visitor.
async fn shut_out(operations: &Operations, visitor: &Visitor) -> Result<(), Fault> {
    loop {
        let refreshed = operations.gate.refreshed();
        if !admits(operations, visitor)? {
            return Err(LOCKED.to_owned().into());
        }
        tokio::time::timeout(TOKEN_CHECK, refreshed).await.ok();
    }
}

/// Reads what a client has sent as each purpose would.
#[cfg(feature = "faults")]
pub fn parse_for_fuzzing(bytes: &[u8]) {
    drop(link::parse::<link::Call>(bytes));
    drop(link::parse::<ceremony::Request>(bytes));
    drop(link::parse::<terminal::Request>(bytes));
}
