//! The passkey channel: registering a passkey, and signing in with one.
//!
//! A challenge lives in the channel that asked for it, so it is bound to that channel's user and client key. The first
//! answer uses it up, right or wrong.

use std::time::{Duration, Instant};

use airlock_actors::audit;
use airlock_actors::audit::Event;
use airlock_base::random;
use airlock_remote::cipher::Fault;
use airlock_remote::fingerprint::{fingerprint, parse_fingerprint};
use airlock_remote::passkeys;
use airlock_remote::passkeys::{Key, Passkeys};
use serde::Deserialize;
use serde_json::{Value, json};
use webauthn_rs::prelude::{
    PasskeyAuthentication, PasskeyRegistration, PublicKeyCredential, RegisterPublicKeyCredential, Url, Uuid,
    WebauthnError,
};
use webauthn_rs::{Webauthn, WebauthnBuilder};

use super::Stay;
use super::link::Link;
use crate::access::{Visitor, parse_email};

const CHALLENGE_TIME: Duration = Duration::from_secs(300);
const NO_CHALLENGE: &str = "no challenge is open, or it has expired; try again";

#[derive(Deserialize)]
pub struct Request {
    id: u32,
    #[serde(flatten)]
    step: Step,
}

#[derive(Deserialize)]
#[serde(tag = "name", content = "arguments", rename_all = "snake_case")]
enum Step {
    Status {},
    BeginRegistration {
        email: String,
    },
    FinishRegistration(RegisterPublicKeyCredential),
    /// For this browser, or else for the agent's client whose key has this fingerprint.
    BeginSignIn {
        agent_key: Option<String>,
    },
    FinishSignIn(PublicKeyCredential),
    SignOut {},
}

enum Challenge {
    Registration(PasskeyRegistration, String),
    SignIn(PasskeyAuthentication, Visitor),
}

pub struct Ceremony<'a> {
    stay: &'a Stay<'a>,
    open: Option<(Challenge, Instant)>,
}

impl<'a> Ceremony<'a> {
    pub(super) fn new(stay: &'a Stay<'a>) -> Self {
        Self { stay, open: None }
    }

    pub async fn serve(mut self, Link { inbound, outbound }: &mut Link<'_>) -> Result<(), Fault> {
        loop {
            let Request { id, step } = inbound.json().await?;
            let is_answer = matches!(step, Step::FinishRegistration(_) | Step::FinishSignIn(_));
            let result = self.take(step).await;
            if let (Err(error), true) = (&result, is_answer) {
                self.record(Event::PasskeyRefuse {
                    user: self.stay.visitor.user.clone(),
                    error: error.clone(),
                })
                .await?;
            }
            outbound.answer(id, result).await?;
        }
    }

    async fn take(&mut self, step: Step) -> Result<Value, String> {
        let operations = &self.stay.desk.operations;
        let passkeys = operations.read_passkeys().await?;
        let own: Vec<&Key> = passkeys
            .keys
            .iter()
            .filter(|key| key.user == self.stay.visitor.user && key.origin == self.stay.origin)
            .collect();
        match step {
            Step::Status {} => Ok(json!({
                "locked": passkeys.locked_since.is_some(),
                "admitted": self.stay.passes_the_gate()?,
                "passkeys": Value::from_iter(own.iter().map(|key| json!({"fingerprint": key.fingerprint, "pinned": key.is_pinned}))),
            })),
            Step::BeginRegistration { email } => {
                let verified = self.stay.visit.claim.map(|_| &self.stay.visitor.user);
                self.begin_registration(&own, parse_email(verified.unwrap_or(&email))?)
            }
            Step::FinishRegistration(answer) => self.finish_registration(&answer).await,
            Step::BeginSignIn { agent_key } => {
                let browser = self.stay.visitor.clone();
                let holder = match agent_key {
                    Some(key) => Visitor { key: parse_fingerprint(&key)?, is_agent: true, ..browser },
                    None => browser,
                };
                self.begin_sign_in(&own, holder)
            }
            Step::FinishSignIn(answer) => self.finish_sign_in(&answer).await,
            Step::SignOut {} => {
                operations.gate.withdraw(&self.stay.visitor);
                Ok(json!({}))
            }
        }
    }

    fn begin_registration(&mut self, own: &[&Key], email: String) -> Result<Value, String> {
        // A second passkey with the same handle would replace the first in the authenticator.
        let handle = Uuid::from_bytes(random().map_err(|error| error.to_string())?);
        let known = own.iter().map(|key| key.credential.cred_id().clone()).collect();
        let (options, state) =
            self.party()?.start_passkey_registration(handle, &email, &email, Some(known)).map_err(refused)?;
        self.open = Some((Challenge::Registration(state, email), Instant::now()));
        Ok(json!(options.public_key))
    }

    async fn finish_registration(&mut self, answer: &RegisterPublicKeyCredential) -> Result<Value, String> {
        let Some(Challenge::Registration(state, email)) = self.use_up() else {
            return Err(NO_CHALLENGE.to_owned());
        };
        let credential = self.party()?.finish_passkey_registration(answer, &state).map_err(refused)?;
        // The client chooses a credential's id, so only the public key tells two apart.
        let passkey = fingerprint(json!(credential.get_public_key()).to_string().as_bytes());
        let user = self.stay.visitor.user.clone();
        let key = Key {
            fingerprint: passkey.clone(),
            user: user.clone(),
            email: email.clone(),
            origin: self.stay.origin.to_owned(),
            registered: passkeys::now(),
            is_pinned: false,
            counter: 0,
            credential,
        };
        self.change(move |passkeys| passkeys.add(key)).await?;
        self.record(Event::PasskeyRegister { user, email, passkey: passkey.clone() }).await?;
        Ok(json!({"fingerprint": passkey}))
    }

    fn begin_sign_in(&mut self, own: &[&Key], holder: Visitor) -> Result<Value, String> {
        let pinned: Vec<_> =
            own.iter().filter(|key| key.is_pinned).map(|key| key.credential.clone()).collect();
        if pinned.is_empty() {
            return Err(format!(
                "no passkey is pinned for {}; add one, and run `airlock wing allow` on the machine",
                self.stay.origin
            ));
        }
        let (options, state) = self.party()?.start_passkey_authentication(&pinned).map_err(refused)?;
        self.open = Some((Challenge::SignIn(state, holder), Instant::now()));
        Ok(json!(options.public_key))
    }

    async fn finish_sign_in(&mut self, answer: &PublicKeyCredential) -> Result<Value, String> {
        let Some(Challenge::SignIn(state, holder)) = self.use_up() else {
            return Err(NO_CHALLENGE.to_owned());
        };
        let signed = self.party()?.finish_passkey_authentication(answer, &state).map_err(refused)?;
        // The challenge has only a copy of the key, and since then that may have been revoked, or have signed elsewhere.
        let count = move |passkeys: &mut Passkeys| {
            let key = passkeys
                .keys
                .iter_mut()
                .find(|key| key.is_pinned && key.credential.cred_id() == signed.cred_id());
            let key = key.ok_or("that passkey is not pinned any more")?;
            if signed.counter() <= key.counter && key.counter > 0 {
                return Err(refused(WebauthnError::CredentialPossibleCompromise));
            }
            key.counter = signed.counter();
            key.credential.update_credential(&signed);
            Ok((key.fingerprint.clone(), passkeys.locked_since.clone()))
        };
        let (passkey, locked_since) = self.change(count).await?;
        let Visitor { user, key: client_key, .. } = holder.clone();
        self.record(Event::PasskeyAccept { user, passkey: passkey.clone(), client_key }).await?;
        self.stay.desk.operations.gate.issue(holder, passkey, locked_since);
        Ok(json!({}))
    }

    fn use_up(&mut self) -> Option<Challenge> {
        self.open.take().filter(|(_, since)| since.elapsed() < CHALLENGE_TIME).map(|(challenge, _)| challenge)
    }

    /// The relying party: the page's host, at the page's origin and no other port.
    fn party(&self) -> Result<Webauthn, String> {
        let origin = Url::parse(self.stay.origin).map_err(|error| error.to_string())?;
        let host =
            origin.domain().ok_or("passkeys need a name, not an address; open the portal at localhost")?;
        WebauthnBuilder::new(host, &origin)
            .and_then(|party| party.rp_name("Airlock").build())
            .map_err(refused)
    }

    async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Passkeys) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let state = self.stay.desk.operations.state.clone();
        let changed = tokio::task::spawn_blocking(move || Passkeys::change(&state, change)).await;
        changed.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }

    async fn record(&self, event: Event) -> Result<(), String> {
        self.stay.desk.daemon.record(event).await.map_err(|error| audit::with_advice(&error))
    }
}

fn refused(error: WebauthnError) -> String {
    format!("the passkey is refused: {error}")
}
