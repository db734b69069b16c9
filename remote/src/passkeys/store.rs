//! Reads, changes and writes `passkeys.json`.

use std::time::SystemTime;

use airlock_base::StateDir;
use airlock_policy::state_file::{STORED_VERSION, read_stored, write_stored};
use serde::{Deserialize, Serialize};

use super::error::PasskeyError;
use super::key::{PasskeySelector, StoredPasskey};
use crate::Error;

const FILE_NAME: &str = "passkeys.json";
const ADVICE_IF_DAMAGED: &str = "restore it, or remove it, which unlocks the wing and forgets all passkeys";

// Anyone who can open the portal can register a passkey, so the number of pending passkeys is limited.
const MAX_PENDING_PER_USER: usize = 16;
const MAX_PENDING: usize = 8 * MAX_PENDING_PER_USER;

/// The content of `passkeys.json`. The field names are part of the stored format.
#[derive(Debug, Serialize, Deserialize)]
pub struct Passkeys {
    version: u64,
    /// When the wing was locked, or `None` if it is unlocked. Each `airlock wing lock` sets a new time, which
    /// invalidates all earlier sign-ins.
    // `deserialize_with` makes the field required, so that a file without it is not taken for an unlocked wing.
    #[serde(deserialize_with = "Option::deserialize")]
    pub locked_since: Option<String>,
    /// The pending and the pinned passkeys.
    pub keys: Vec<StoredPasskey>,
}

/// Returns the current time in the format of the file's timestamps.
pub fn timestamp_now() -> String {
    humantime::format_rfc3339_nanos(SystemTime::now()).to_string()
}

impl Passkeys {
    /// Reads the file. If it does not exist, the wing is unlocked and has no passkeys.
    pub fn read(state: &StateDir) -> Result<Self, Error> {
        let stored = read_stored(state, FILE_NAME, ADVICE_IF_DAMAGED)?;
        Ok(stored.unwrap_or(Self { version: STORED_VERSION, locked_since: None, keys: Vec::new() }))
    }

    /// Reads the file, applies `change` and writes the result, all under the state directory's lock. Nothing is written
    /// if `change` fails.
    pub fn update<T, E: From<Error>>(
        state: &StateDir,
        change: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let _lock = state.lock_config().map_err(Error::from)?;
        let mut passkeys = Self::read(state)?;
        let value = change(&mut passkeys)?;
        write_stored(state, FILE_NAME, &passkeys).map_err(Error::from)?;
        Ok(value)
    }

    /// Returns the passkeys that the user has approved.
    pub fn pinned(&self) -> impl Iterator<Item = &StoredPasskey> {
        self.keys.iter().filter(|key| key.is_pinned)
    }

    fn pending(&self) -> impl Iterator<Item = &StoredPasskey> {
        self.keys.iter().filter(|key| !key.is_pinned)
    }

    /// Adds `key` as a pending passkey, whatever the value of its `is_pinned`.
    pub fn add(&mut self, key: StoredPasskey) -> Result<(), PasskeyError> {
        let is_duplicate = |existing: &StoredPasskey| {
            existing.fingerprint == key.fingerprint
                || existing.credential.cred_id() == key.credential.cred_id()
        };
        if self.keys.iter().any(is_duplicate) {
            return Err(PasskeyError::AlreadyRegistered);
        }
        let pending_for_user = self.pending().filter(|existing| existing.user == key.user).count();
        if pending_for_user >= MAX_PENDING_PER_USER || self.pending().count() >= MAX_PENDING {
            return Err(PasskeyError::TooManyPending);
        }
        self.keys.push(StoredPasskey { is_pinned: false, ..key });
        Ok(())
    }

    /// Pins the selected pending passkeys, and returns a description of each.
    ///
    /// An email address must match exactly one passkey, because anyone can register with any address.
    pub fn pin(&mut self, selector: &PasskeySelector) -> Result<Vec<String>, PasskeyError> {
        let selected: Vec<_> =
            self.keys.iter_mut().filter(|key| !key.is_pinned && selector.matches(key)).collect();
        if selected.is_empty() {
            return Err(PasskeyError::NoPendingMatch);
        }
        let descriptions = selected.iter().map(|key| key.describe()).collect();
        if matches!(selector, PasskeySelector::Email(_)) && selected.len() > 1 {
            return Err(PasskeyError::AmbiguousEmail(descriptions));
        }
        for key in selected {
            key.is_pinned = true;
        }
        Ok(descriptions)
    }

    /// Removes the selected passkeys, and returns a description of each. A locked wing stays locked, even if no passkey
    /// remains.
    pub fn revoke(&mut self, selector: &PasskeySelector) -> Result<Vec<String>, PasskeyError> {
        let descriptions: Vec<_> =
            self.keys.extract_if(.., |key| selector.matches(key)).map(|key| key.describe()).collect();
        if descriptions.is_empty() {
            return Err(PasskeyError::NoMatch);
        }
        Ok(descriptions)
    }

    /// Locks the wing. At least one passkey must be pinned.
    pub fn lock(&mut self) -> Result<(), PasskeyError> {
        if self.pinned().next().is_none() {
            return Err(PasskeyError::NothingPinned);
        }
        self.locked_since = Some(timestamp_now());
        Ok(())
    }
}
