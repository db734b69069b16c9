//! `machine-key.json`: the static key by which clients know this machine. It is made once, and never replaced.

use serde::{Deserialize, Serialize};
use snow::params::DHChoice;
use snow::resolvers::{CryptoResolver, DefaultResolver};

use super::{fingerprint, random};
use crate::access::{STORED_VERSION, read_stored};
use crate::policy::PolicyError;
use crate::state_dir::{StateDir, write_private};
use crate::{Context, Error};

const FILE: &str = "machine-key.json";
const ADVICE: &str = "restore it, or remove it and pair each browser again";

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    /// In hex.
    x25519: String,
}

pub struct MachineKey {
    pub private: [u8; 32],
    /// Of the public key. It is also the machine's id.
    pub fingerprint: String,
}

impl MachineKey {
    pub fn ensure(state: &StateDir) -> Result<Self, Error> {
        let stored = match read_stored::<Stored>(state, FILE, ADVICE)? {
            Some(stored) => stored,
            None => create(state)?,
        };
        let mut private = [0; 32];
        let curve = hex::decode_to_slice(stored.x25519, &mut private)
            .ok()
            .and(DefaultResolver.resolve_dh(&DHChoice::Curve25519));
        let mut curve = curve
            .ok_or_else(|| PolicyError::at(state.path.join(FILE), format_args!("it is damaged; {ADVICE}")))?;
        curve.set(&private);
        Ok(Self { private, fingerprint: fingerprint(curve.pubkey()) })
    }
}

fn create(state: &StateDir) -> Result<Stored, Error> {
    let _turn = state.take_turn()?;
    if let Some(made_meanwhile) = read_stored(state, FILE, ADVICE)? {
        return Ok(made_meanwhile);
    }
    let stored =
        Stored { version: STORED_VERSION, x25519: hex::encode(random::<32>().context("make a key")?) };
    write_private(&state.path.join(FILE), &serde_json::to_vec(&stored).context("encode the key")?)?;
    Ok(stored)
}
