//! Reads and writes the files of the state directory: YAML that the user edits, and JSON that only Airlock writes.

use std::io::ErrorKind;

use airlock_base::state_dir::write_private;
use airlock_base::{Context, IoError, StateDir};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::language::yaml::{self, Node};
use crate::language::{PolicyError, read_regular_file};

/// The `version` of the YAML files.
pub const FORMAT_VERSION: &str = "1";

/// The `version` of the JSON files.
pub const STORED_VERSION: u64 = 1;

/// Reads the file `name`. Returns `None` only if the name does not exist: a dangling symlink is an error, so
/// that it is not mistaken for the absence of a policy.
pub fn read_bytes(state: &StateDir, name: &str) -> Result<Option<Vec<u8>>, PolicyError> {
    let path = state.path.join(name);
    if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(None);
    }
    read_regular_file(&path).map(Some).map_err(|error| PolicyError::at(&path, error))
}

/// Reads and parses the YAML file `name`.
pub fn read(state: &StateDir, name: &str) -> Result<Option<Node>, PolicyError> {
    let Some(bytes) = read_bytes(state, name)? else { return Ok(None) };
    yaml::parse(&state.path.join(name).to_string(), &bytes).map(Some)
}

/// Reads and parses the JSON file `name`. If the file is damaged, the error ends with `advice`.
pub fn read_stored<T: DeserializeOwned>(
    state: &StateDir,
    name: &str,
    advice: &str,
) -> Result<Option<T>, PolicyError> {
    let Some(bytes) = read_bytes(state, name)? else { return Ok(None) };
    let path = state.path.join(name);
    // The parser's message is dropped, because it could quote a private key.
    let damaged = |_| PolicyError::at(&path, format_args!("it is damaged; {advice}"));
    let stored: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
    if stored["version"].as_u64().is_some_and(|version| version != STORED_VERSION) {
        return Err(PolicyError::at(&path, "it is from a newer Airlock; upgrade Airlock"));
    }
    serde_json::from_value(stored).map(Some).map_err(damaged)
}

/// Writes the JSON file `name`, which only the user can read.
pub fn write_stored(state: &StateDir, name: &str, stored: &impl Serialize) -> Result<(), IoError> {
    let bytes = serde_json::to_vec(stored).context(format_args!("encode {name}"))?;
    write_private(&state.path.join(name), &bytes)
}

/// Checks that the `version` of a YAML file is [`FORMAT_VERSION`].
pub fn check_version(version: &Node) -> Result<(), PolicyError> {
    if version.text()? == FORMAT_VERSION {
        return Ok(());
    }
    Err(version
        .error(format_args!("this Airlock reads version {FORMAT_VERSION} of this file; upgrade Airlock")))
}
