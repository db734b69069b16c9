//! The actor that owns the access policy in effect, and the quota ledger.
//!
//! A restart keeps both. It does not read the policy's files, because they may hold changes that the user has not
//! reloaded.

use std::io;
use std::sync::Arc;

use airlock_actors::audit::Event;
use airlock_actors::supervision::{ActorError, ActorStopped, Address, Role, Service, Worker};
use airlock_actors::{Daemon, unblock};
use airlock_base::StateDir;
use airlock_policy::language::PolicyError;
use tokio::sync::{oneshot, watch};

use super::next_update::next_update;
use super::passkey_gate::PasskeyGateHandle;
use super::quota::{QuotaError, QuotaLedger, Slot, Usage};
use crate::access::{AccessPolicy, Bounds, Rights};

/// The policy in effect. It is an error if the daemon has not yet read a valid one; every call is then denied.
pub type LoadedAccessPolicy = Result<Arc<AccessPolicy>, PolicyError>;

#[derive(Debug, thiserror::Error)]
pub enum ReloadError {
    #[error("{0} (the daemon keeps its old access policy)")]
    Invalid(PolicyError),
    #[error("the access policy is in effect, but {0}")]
    NotRecorded(io::Error),
    #[error(transparent)]
    Unavailable(#[from] ActorStopped),
}

enum Message {
    /// Read the files again. An invalid policy changes nothing.
    Reload(oneshot::Sender<Result<(), ReloadError>>),
    /// Count the start of one session. See [`QuotaLedger::reserve`].
    ReserveSlot {
        principal: String,
        bounds: Bounds,
        previous: Option<Arc<Slot>>,
        reply: oneshot::Sender<Result<Arc<Slot>, QuotaError>>,
    },
}

/// The interface to the actor. It stays valid across restarts.
pub struct AccessPolicyHandle {
    actor: Service<Message>,
    daemon: Daemon,
    policy: watch::Receiver<LoadedAccessPolicy>,
    ledger: watch::Receiver<QuotaLedger>,
}

impl AccessPolicyHandle {
    pub(super) async fn start(
        daemon: &Daemon,
        state: &StateDir,
        initial: LoadedAccessPolicy,
        gate: &PasskeyGateHandle,
    ) -> Result<Self, ActorError> {
        let (policy_sender, policy) = watch::channel(initial);
        let (ledger_sender, ledger) = watch::channel(QuotaLedger::default());
        let template = AccessPolicyActor {
            state: state.clone(),
            gate: gate.clone(),
            policy: policy_sender,
            ledger: ledger_sender,
        };
        let actor = daemon.start_service(move |_| Ok(template.clone())).await?;
        Ok(Self { actor, daemon: daemon.clone(), policy, ledger })
    }

    pub fn current(&self) -> LoadedAccessPolicy {
        self.policy.borrow().clone()
    }

    /// Completes at the first successful reload after this call, even if the future is polled only later.
    pub fn next_reload(&self) -> impl Future<Output = ()> + use<> {
        next_update(&self.policy)
    }

    /// Reads the access policy again. Once this returns `Ok`, every call is checked against the new policy.
    ///
    /// The reload is recorded after it has taken effect, because a slow or full disk must not keep the user from taking
    /// rights away.
    pub async fn reload(&self) -> Result<(), ReloadError> {
        let result = self.actor.ask(Message::Reload).await?;
        if let Err(ReloadError::Invalid(error)) = &result {
            self.daemon.record_or_log(Event::AccessError { error: error.to_string() }).await;
        }
        result?;
        self.daemon.record(Event::AccessReload).await.map_err(ReloadError::NotRecorded)
    }

    pub fn usage(&self, principal: &str) -> Usage {
        self.ledger.borrow().usage(principal)
    }

    /// Counts the start of one session against the caller's bounds. See [`QuotaLedger::reserve`].
    pub async fn reserve_slot(
        &self,
        rights: &Rights,
        previous: Option<Arc<Slot>>,
    ) -> Result<Result<Arc<Slot>, QuotaError>, ActorStopped> {
        let message = |reply| Message::ReserveSlot {
            principal: rights.principal.name.clone(),
            bounds: rights.bounds,
            previous: previous.clone(),
            reply,
        };
        self.actor.ask(message).await
    }
}

#[derive(Clone)]
struct AccessPolicyActor {
    state: StateDir,
    gate: PasskeyGateHandle,
    policy: watch::Sender<LoadedAccessPolicy>,
    ledger: watch::Sender<QuotaLedger>,
}

impl Worker for AccessPolicyActor {
    type Message = Message;
    const ROLE: Role = Role::AccessPolicy;

    async fn handle(&mut self, _: &Address<Message>, message: Message) -> Result<(), ActorError> {
        match message {
            Message::Reload(reply) => {
                reply.send(self.reload().await).ok();
            }
            Message::ReserveSlot { principal, bounds, previous, reply } => {
                self.ledger.send_modify(|ledger| {
                    reply.send(ledger.reserve(&principal, bounds, previous)).ok();
                })
            }
        }
        Ok(())
    }
}

impl AccessPolicyActor {
    async fn reload(&self) -> Result<(), ReloadError> {
        let state = self.state.clone();
        let new_policy = unblock(move || AccessPolicy::read(&state)).await.map_err(ReloadError::Invalid)?;
        // A sign-in that has expired must not become valid again under a longer `auth_ttl`.
        let old_policy = self.policy.borrow().clone();
        if let Ok(old_policy) = old_policy {
            self.gate.expire_sign_ins(old_policy.wing.auth_ttl).await?;
        }
        self.policy.send_modify(|policy| *policy = Ok(Arc::new(new_policy)));
        Ok(())
    }
}
