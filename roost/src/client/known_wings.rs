//! `known_wings.json`, which pins the fingerprint of each wing's key, as SSH's `known_hosts` does.

use std::collections::BTreeMap;

use airlock_base::StateDir;
use airlock_policy::state_file::{STORED_VERSION, read_stored, write_stored};
use serde::{Deserialize, Serialize};

use super::error::Error;

const FILE: &str = "known_wings.json";

#[derive(Serialize, Deserialize)]
pub struct KnownWings {
    version: u64,
    /// Fingerprints, by the roost's origin and then by the wing's name.
    roosts: BTreeMap<String, BTreeMap<String, String>>,
}

impl KnownWings {
    pub fn read(state: &StateDir) -> Result<Self, Error> {
        let stored =
            read_stored(state, FILE, "restore it, or remove it and pin each wing with `airlock wing pin`")?;
        Ok(stored.unwrap_or(Self { version: STORED_VERSION, roosts: BTreeMap::new() }))
    }

    pub fn fingerprint(&self, roost: &str, wing: &str) -> Option<&str> {
        self.roosts.get(roost)?.get(wing).map(String::as_str)
    }

    /// Pins `fingerprint`, in place of any fingerprint that was pinned for the wing.
    pub fn pin(state: &StateDir, roost: &str, wing: &str, fingerprint: &str) -> Result<(), Error> {
        let _lock = state.lock_config()?;
        Self::read(state)?.insert_and_write(state, roost, wing, fingerprint)
    }

    /// Trust on first use: pins `fingerprint` if the wing is new, and otherwise requires the pinned fingerprint.
    pub fn verify_or_pin(state: &StateDir, roost: &str, wing: &str, fingerprint: &str) -> Result<(), Error> {
        let _lock = state.lock_config()?;
        let known_wings = Self::read(state)?;
        match known_wings.fingerprint(roost, wing) {
            None => known_wings.insert_and_write(state, roost, wing, fingerprint),
            Some(pinned) if pinned == fingerprint => Ok(()),
            Some(_) => Err(Error::KeyChanged(wing.to_owned())),
        }
    }

    fn insert_and_write(
        mut self,
        state: &StateDir,
        roost: &str,
        wing: &str,
        fingerprint: &str,
    ) -> Result<(), Error> {
        self.roosts.entry(roost.to_owned()).or_default().insert(wing.to_owned(), fingerprint.to_owned());
        Ok(write_stored(state, FILE, &self)?)
    }
}
