//! `known_wings.json`: the fingerprint of each wing's key, by roost and by the name that the user calls the wing.

use std::collections::BTreeMap;

use airlock_base::StateDir;
use airlock_policy::state_file::{STORED_VERSION, read_stored, write_stored};
use serde::{Deserialize, Serialize};

use crate::Error;

const FILE: &str = "known_wings.json";

#[derive(Serialize, Deserialize)]
pub struct Pins {
    version: u64,
    roosts: BTreeMap<String, BTreeMap<String, String>>,
}

impl Pins {
    pub fn read(state: &StateDir) -> Result<Self, Error> {
        let stored =
            read_stored(state, FILE, "restore it, or remove it and pin each wing with `airlock wing pin`")?;
        Ok(stored.unwrap_or(Self { version: STORED_VERSION, roosts: BTreeMap::new() }))
    }

    pub fn get(&self, roost: &str, wing: &str) -> Option<&str> {
        self.roosts.get(roost)?.get(wing).map(String::as_str)
    }

    pub fn replace(state: &StateDir, roost: &str, wing: &str, key: &str) -> Result<(), Error> {
        let _turn = state.lock_config()?;
        Self::read(state)?.store(state, roost, wing, key)
    }

    /// Pins `key` if the wing is new, and otherwise refuses any but the pinned one.
    pub fn check(state: &StateDir, roost: &str, wing: &str, key: &str) -> Result<(), Error> {
        let (_turn, pins) = (state.lock_config()?, Self::read(state)?);
        match pins.get(roost, wing) {
            None => pins.store(state, roost, wing, key),
            Some(pinned) if pinned == key => Ok(()),
            // The new fingerprint is not shown, so that it has to come from the machine itself.
            Some(_) => Err(Error::Refused(format!(
                "the key of {wing} is not the one in {FILE}, so nothing was sent to it; if the user has replaced the key, they \
                 can run `airlock pair` there, and `airlock wing pin {wing} FINGERPRINT` here"
            ))),
        }
    }

    fn store(mut self, state: &StateDir, roost: &str, wing: &str, key: &str) -> Result<(), Error> {
        self.roosts.entry(roost.to_owned()).or_default().insert(wing.to_owned(), key.to_owned());
        Ok(write_stored(state, FILE, &self)?)
    }
}
