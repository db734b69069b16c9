//! `passkeys.json`: the passkeys that browsers have registered, which of them are pinned, and whether the wing is locked.
//!
//! The daemon adds keys that wait, and counts signatures. Only the command line pins, revokes, locks and unlocks.

use std::time::SystemTime;

use airlock_base::StateDir;
use airlock_policy::state_file::{STORED_VERSION, read_stored, write_stored};
use serde::{Deserialize, Serialize};
use webauthn_rs::prelude::Passkey;

use crate::Error;

const FILE: &str = "passkeys.json";
/// Whoever can open the portal can register, so one user can have no more waiting, and all users eight times as many.
const MOST_WAITING: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
pub struct Passkeys {
    version: u64,
    /// Each `wing lock` sets it anew, which ends all tokens.
    #[serde(deserialize_with = "Option::deserialize")]
    pub locked_since: Option<String>,
    pub keys: Vec<Key>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Key {
    pub fingerprint: String,
    pub user: String,
    /// As the roost has verified it; from the local portal, only what the browser said.
    pub email: String,
    /// The only page that it signs for. All ports of a host share an RP ID, and an agent may serve one of them.
    pub origin: String,
    pub registered: String,
    pub is_pinned: bool,
    pub counter: u32,
    pub credential: Passkey,
}

/// Which keys a command is for.
pub enum Choice {
    All,
    Email(String),
    /// A whole fingerprint, with or without its dashes.
    Fingerprint(String),
}

impl Choice {
    fn covers(&self, key: &Key) -> bool {
        let digits = |text: &str| text.replace(['-', ' '], "").to_lowercase();
        match self {
            Self::All => true,
            Self::Email(email) => key.email == email.to_lowercase(),
            Self::Fingerprint(fingerprint) => digits(&key.fingerprint) == digits(fingerprint),
        }
    }
}

pub fn now() -> String {
    humantime::format_rfc3339_nanos(SystemTime::now()).to_string()
}

impl Key {
    pub fn describe(&self) -> String {
        format!("{} of {} at {}", self.fingerprint, self.email, self.origin)
    }
}

impl Passkeys {
    pub fn read(state: &StateDir) -> Result<Self, Error> {
        let stored = read_stored(
            state,
            FILE,
            "restore it, or remove it, which unlocks the wing and forgets all passkeys",
        )?;
        Ok(stored.unwrap_or(Self { version: STORED_VERSION, locked_since: None, keys: Vec::new() }))
    }

    /// Saves what `change` does, unless that refuses.
    pub fn change<T>(
        state: &StateDir,
        change: impl FnOnce(&mut Self) -> Result<T, String>,
    ) -> Result<T, Error> {
        let _turn = state.lock_config()?;
        let mut passkeys = Self::read(state)?;
        let result = change(&mut passkeys).map_err(Error::Refused)?;
        Ok(write_stored(state, FILE, &passkeys).map(|()| result)?)
    }

    pub fn pinned(&self) -> impl Iterator<Item = &Key> {
        self.keys.iter().filter(|key| key.is_pinned)
    }

    /// Adds a key that counts for nothing yet.
    pub fn add(&mut self, key: Key) -> Result<(), String> {
        if self.keys.iter().any(|known| {
            known.fingerprint == key.fingerprint || known.credential.cred_id() == key.credential.cred_id()
        }) {
            return Err("that passkey is registered already".to_owned());
        }
        let waiting = || self.keys.iter().filter(|known| !known.is_pinned);
        let own = waiting().filter(|known| known.user == key.user).count();
        if own >= MOST_WAITING || waiting().count() >= 8 * MOST_WAITING {
            return Err("too many passkeys are waiting already; on the machine, run `airlock wing allow` or `airlock wing revoke`".to_owned());
        }
        self.keys.push(Key { is_pinned: false, ..key });
        Ok(())
    }

    /// Returns the keys that it has pinned, in words. Anybody can register under an address, so that must name only one.
    pub fn pin(&mut self, choice: &Choice) -> Result<Vec<String>, String> {
        let chosen: Vec<_> =
            self.keys.iter_mut().filter(|key| !key.is_pinned && choice.covers(key)).collect();
        let words: Vec<String> = chosen.iter().map(|key| key.describe()).collect();
        match (choice, &words[..]) {
            (_, []) => {
                Err("no such passkey is waiting; add one in the portal, and see `airlock wing status`"
                    .to_owned())
            }
            (Choice::Email(_), [_, _, ..]) => Err(format!(
                "several passkeys wait under that address ({}); pass --key with the fingerprint that your browser showed",
                words.join("; ")
            )),
            _ => {
                chosen.into_iter().for_each(|key| key.is_pinned = true);
                Ok(words)
            }
        }
    }

    /// Returns the keys that it has removed, in words. The wing stays locked, even with none left.
    pub fn revoke(&mut self, choice: &Choice) -> Result<Vec<String>, String> {
        let removed: Vec<_> =
            self.keys.extract_if(.., |key| choice.covers(key)).map(|key| key.describe()).collect();
        if removed.is_empty() {
            return Err("there is no such passkey; `airlock wing status` shows them".to_owned());
        }
        Ok(removed)
    }

    pub fn lock(&mut self) -> Result<(), String> {
        if self.pinned().next().is_none() {
            return Err("no passkey is pinned, so nothing could open the wing; add one in the portal, then run `airlock wing allow`".to_owned());
        }
        self.locked_since = Some(now());
        Ok(())
    }
}
