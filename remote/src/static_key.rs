//! The key by which one end of a channel is known. A stored one is made once, and never replaced.

use airlock_base::{Context, StateDir, random};
use airlock_policy::language::PolicyError;
use airlock_policy::state_file::{STORED_VERSION, read_stored, write_stored};
use serde::{Deserialize, Serialize};
use snow::params::DHChoice;
use snow::resolvers::{CryptoResolver, DefaultResolver};

use crate::Error;
use crate::fingerprint::fingerprint;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    /// In hex.
    x25519: String,
}

pub struct StaticKey {
    pub private: [u8; 32],
    /// Of the public key. A machine's is also its id.
    pub fingerprint: String,
}

impl StaticKey {
    pub fn of_machine(state: &StateDir) -> Result<Self, Error> {
        Self::ensure(state, "machine-key.json", "restore it, or remove it and pair each client again")
    }

    /// For `mcp connect`.
    pub fn of_client(state: &StateDir) -> Result<Self, Error> {
        Self::ensure(state, "client-key.json", "remove it to get a new one")
    }

    /// One that is stored nowhere.
    pub fn fresh() -> Result<Self, Error> {
        Self::new(random().context("make a key")?)
    }

    fn new(private: [u8; 32]) -> Result<Self, Error> {
        let curve = DefaultResolver.resolve_dh(&DHChoice::Curve25519);
        let mut curve = curve.ok_or(std::io::ErrorKind::Unsupported).context("use X25519")?;
        curve.set(&private);
        Ok(Self { private, fingerprint: fingerprint(curve.pubkey()) })
    }

    fn ensure(state: &StateDir, file: &str, advice: &str) -> Result<Self, Error> {
        let stored = match read_stored::<Stored>(state, file, advice)? {
            Some(stored) => stored,
            None => create(state, file, advice)?,
        };
        let mut private = [0; 32];
        hex::decode_to_slice(stored.x25519, &mut private)
            .map_err(|_| PolicyError::at(state.path.join(file), format_args!("it is damaged; {advice}")))?;
        Self::new(private)
    }
}

fn create(state: &StateDir, file: &str, advice: &str) -> Result<Stored, Error> {
    let _turn = state.lock_config()?;
    if let Some(made_meanwhile) = read_stored(state, file, advice)? {
        return Ok(made_meanwhile);
    }
    let stored = Stored { version: STORED_VERSION, x25519: hex::encode(StaticKey::fresh()?.private) };
    Ok(write_stored(state, file, &stored).map(|()| stored)?)
}
