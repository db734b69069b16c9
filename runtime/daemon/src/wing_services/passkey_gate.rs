//! The actor that decides who may use a locked wing. It owns the passkeys as last read, and the sign-ins.
//!
//! A sign-in is only an entry in this actor's table, under the user and the key that the client proved in its
//! handshake. No token leaves the daemon, so there is nothing to steal or to replay. A restart of the actor keeps the
//! lock and ends all sign-ins.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use airlock_actors::supervision::{ActorError, ActorStopped, Address, Role, Service, Worker};
use airlock_actors::{Daemon, Stopwatch, unblock};
use airlock_base::StateDir;
use airlock_remote::passkeys::Passkeys;
use tokio::sync::{oneshot, watch};

use super::next_update::next_update;

/// When the table is full, a new sign-in replaces the oldest one.
const MAX_SIGN_INS: usize = 256;

/// The client at the other end of an encrypted channel.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct PeerIdentity {
    pub user: String,
    /// The fingerprint of the client's static key.
    pub key: String,
    /// Whether the client is an MCP client. A key that was approved for an MCP client cannot open a browser's channels.
    pub is_agent: bool,
}

/// The proof that a passkey has approved a client.
#[derive(Clone)]
pub struct SignIn {
    /// The passkey's fingerprint.
    pub passkey: String,
    /// The wing's lock at the time of the sign-in. Each `wing lock` changes the value, which ends the sign-in.
    pub locked_since: Option<String>,
    pub age: Stopwatch,
}

/// Why the gate cannot decide. No client is admitted in that case.
#[derive(Debug, Clone, thiserror::Error)]
pub enum GateError {
    #[error("the passkeys are not read yet")]
    NotLoaded,
    #[error(transparent)]
    Unreadable(Arc<airlock_remote::Error>),
    #[error(transparent)]
    Unavailable(Arc<ActorStopped>),
}

type LoadedPasskeys = Result<Arc<Passkeys>, GateError>;

struct GateState {
    passkeys: LoadedPasskeys,
    sign_ins: HashMap<PeerIdentity, SignIn>,
}

enum Message {
    /// Read `passkeys.json` again.
    Reload(oneshot::Sender<LoadedPasskeys>),
    SignIn(PeerIdentity, SignIn, oneshot::Sender<()>),
    SignOut(PeerIdentity, oneshot::Sender<()>),
    /// Remove the sign-ins that have reached this age.
    Expire(Duration, oneshot::Sender<()>),
}

/// The interface to the actor. It stays valid across restarts.
#[derive(Clone)]
pub struct PasskeyGateHandle {
    actor: Service<Message>,
    gate: watch::Receiver<GateState>,
}

impl PasskeyGateHandle {
    pub(super) async fn start(daemon: &Daemon, state: &StateDir) -> Result<Self, ActorError> {
        let initial = GateState { passkeys: Err(GateError::NotLoaded), sign_ins: HashMap::new() };
        let (sender, gate) = watch::channel(initial);
        let state = state.clone();
        let build = move |_: &_| {
            sender.send_modify(|gate| gate.sign_ins.clear());
            Ok(PasskeyGate { state: state.clone(), gate: sender.clone() })
        };
        Ok(Self { actor: daemon.start_service(build).await?, gate })
    }

    /// Reads the passkeys again. Once this returns, [`Self::admits`] uses what was read.
    pub async fn reload(&self) -> LoadedPasskeys {
        self.actor.ask(Message::Reload).await.map_err(|gone| GateError::Unavailable(Arc::new(gone)))?
    }

    /// Completes at the first change to the passkeys or the sign-ins after this call, even if the future is polled
    /// only later.
    pub fn next_change(&self) -> impl Future<Output = ()> + use<> {
        next_update(&self.gate)
    }

    pub async fn sign_in(&self, peer: &PeerIdentity, sign_in: &SignIn) -> Result<(), ActorStopped> {
        self.actor.ask(|reply| Message::SignIn(peer.clone(), sign_in.clone(), reply)).await
    }

    pub async fn sign_out(&self, peer: &PeerIdentity) -> Result<(), ActorStopped> {
        self.actor.ask(|reply| Message::SignOut(peer.clone(), reply)).await
    }

    pub(super) async fn expire_sign_ins(&self, ttl: Duration) -> Result<(), ActorStopped> {
        self.actor.ask(|reply| Message::Expire(ttl, reply)).await
    }

    /// Whether the wing is unlocked, or `peer` has a valid sign-in that is younger than `ttl`.
    pub fn admits(&self, peer: &PeerIdentity, ttl: Duration) -> Result<bool, GateError> {
        let gate = self.gate.borrow();
        let passkeys = gate.passkeys.clone()?;
        if passkeys.locked_since.is_none() {
            return Ok(true);
        }
        let Some(sign_in) = gate.sign_ins.get(peer) else { return Ok(false) };
        Ok(sign_in.age.elapsed() < ttl
            && sign_in.locked_since == passkeys.locked_since
            && passkeys.pinned().any(|key| key.fingerprint == sign_in.passkey))
    }
}

struct PasskeyGate {
    state: StateDir,
    gate: watch::Sender<GateState>,
}

impl Worker for PasskeyGate {
    type Message = Message;
    const ROLE: Role = Role::PasskeyGate;

    async fn handle(&mut self, _: &Address<Message>, message: Message) -> Result<(), ActorError> {
        match message {
            Message::Reload(reply) => {
                let passkeys = self.read_passkeys().await;
                self.gate.send_modify(|gate| gate.passkeys = passkeys.clone());
                reply.send(passkeys).ok();
            }
            Message::SignIn(peer, sign_in, reply) => {
                self.gate.send_modify(|gate| gate.add_sign_in(peer, sign_in));
                reply.send(()).ok();
            }
            Message::SignOut(peer, reply) => {
                self.gate.send_modify(|gate| drop(gate.sign_ins.remove(&peer)));
                reply.send(()).ok();
            }
            Message::Expire(ttl, reply) => {
                self.gate.send_modify(|gate| gate.sign_ins.retain(|_, sign_in| sign_in.age.elapsed() < ttl));
                reply.send(()).ok();
            }
        }
        Ok(())
    }
}

impl PasskeyGate {
    async fn read_passkeys(&self) -> LoadedPasskeys {
        let state = self.state.clone();
        match unblock(move || Passkeys::read(&state)).await {
            Ok(passkeys) => Ok(Arc::new(passkeys)),
            Err(error) => Err(GateError::Unreadable(Arc::new(error))),
        }
    }
}

impl GateState {
    fn add_sign_in(&mut self, peer: PeerIdentity, sign_in: SignIn) {
        if self.sign_ins.len() >= MAX_SIGN_INS {
            let oldest = self.sign_ins.iter().max_by_key(|(_, sign_in)| sign_in.age.elapsed());
            if let Some(oldest) = oldest.map(|(peer, _)| peer.clone()) {
                self.sign_ins.remove(&oldest);
            }
        }
        self.sign_ins.insert(peer, sign_in);
    }
}
