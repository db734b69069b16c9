//! The X25519 key that identifies one end of a channel. A stored key is generated on first use, and is never replaced.

use std::io::ErrorKind;

use airlock_base::{Context, StateDir, random};
use airlock_policy::language::PolicyError;
use airlock_policy::state_file::{STORED_VERSION, read_stored, write_stored};
use serde::{Deserialize, Serialize};
use snow::params::DHChoice;
use snow::resolvers::{CryptoResolver, DefaultResolver};

use super::fingerprint::fingerprint;
use crate::Error;

/// The stored format of `machine-key.json` and `client-key.json`.
#[derive(Serialize, Deserialize)]
struct KeyFile {
    version: u64,
    /// The private key, in hex.
    x25519: String,
}

/// A Noise static key.
pub struct StaticKey {
    pub(super) private: [u8; 32],
    /// The fingerprint of the public key. The fingerprint of a machine's key is also the machine's id.
    pub fingerprint: String,
}

impl StaticKey {
    /// Loads or creates the key that identifies this machine's daemon.
    pub fn for_machine(state: &StateDir) -> Result<Self, Error> {
        Self::load_or_create(state, "machine-key.json", "restore it, or remove it and pair each client again")
    }

    /// Loads or creates the key that identifies `airlock mcp connect` to other machines.
    pub fn for_client(state: &StateDir) -> Result<Self, Error> {
        Self::load_or_create(state, "client-key.json", "remove it to get a new one")
    }

    /// Generates a key without storing it.
    pub fn generate() -> Result<Self, Error> {
        Self::from_private(random().context("make a key")?)
    }

    fn from_private(private: [u8; 32]) -> Result<Self, Error> {
        let curve = DefaultResolver.resolve_dh(&DHChoice::Curve25519);
        let mut curve = curve.ok_or(ErrorKind::Unsupported).context("use X25519")?;
        curve.set(&private);
        Ok(Self { private, fingerprint: fingerprint(curve.pubkey()) })
    }

    /// `advice` completes the error message for a damaged file.
    fn load_or_create(state: &StateDir, file_name: &str, advice: &str) -> Result<Self, Error> {
        let key_file = match read_stored::<KeyFile>(state, file_name, advice)? {
            Some(key_file) => key_file,
            None => create_key_file(state, file_name, advice)?,
        };
        let mut private = [0; 32];
        hex::decode_to_slice(key_file.x25519, &mut private).map_err(|_| {
            PolicyError::at(state.path.join(file_name), format_args!("it is damaged; {advice}"))
        })?;
        Self::from_private(private)
    }
}

fn create_key_file(state: &StateDir, file_name: &str, advice: &str) -> Result<KeyFile, Error> {
    let _lock = state.lock_config()?;
    // Another process may have created the file while this process waited for the lock.
    if let Some(existing) = read_stored(state, file_name, advice)? {
        return Ok(existing);
    }
    let key_file = KeyFile { version: STORED_VERSION, x25519: hex::encode(StaticKey::generate()?.private) };
    write_stored(state, file_name, &key_file)?;
    Ok(key_file)
}
