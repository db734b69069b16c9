//! Reads and writes the YAML and JSON files of the state directory.

use std::io::ErrorKind;

use airlock_base::state_dir::write_private;
use airlock_base::{Context, IoError, StateDir};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::language as policy;
use crate::language::yaml::Node;
use crate::language::{PolicyError, yaml};

pub const FORMAT_VERSION: &str = "1";

/// Of the files that [`read_stored`] reads.
pub const STORED_VERSION: u64 = 1;

/// `None` only if nothing is there: a dangling link must not pass for no policy.
pub fn read_bytes(state: &StateDir, name: &str) -> Result<Option<Vec<u8>>, PolicyError> {
    let path = state.path.join(name);
    if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(None);
    }
    policy::read(&path).map(Some).map_err(|problem| PolicyError::at(&path, problem))
}

/// Reads a YAML file of the state directory.
pub fn read(state: &StateDir, name: &str) -> Result<Option<Node>, PolicyError> {
    read_bytes(state, name)?.map(|bytes| yaml::parse(&state.path.join(name).to_string(), &bytes)).transpose()
}

/// Reads a JSON file that only Airlock writes. `advice` is for one that is damaged.
pub fn read_stored<T: DeserializeOwned>(
    state: &StateDir,
    name: &str,
    advice: &str,
) -> Result<Option<T>, PolicyError> {
    let Some(bytes) = read_bytes(state, name)? else { return Ok(None) };
    let path = state.path.join(name);
    // The parser's own words could quote a key.
    let damaged = |_| PolicyError::at(&path, format_args!("it is damaged; {advice}"));
    let stored: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
    if stored["version"].as_u64().is_some_and(|version| version != STORED_VERSION) {
        return Err(PolicyError::at(&path, "it is from a newer Airlock; upgrade Airlock"));
    }
    serde_json::from_value(stored).map(Some).map_err(damaged)
}

/// Writes such a file.
pub fn write_stored(state: &StateDir, name: &str, stored: &impl Serialize) -> Result<(), IoError> {
    write_private(&state.path.join(name), &serde_json::to_vec(stored).context(format_args!("encode {name}"))?)
}

pub fn check_version(version: &Node) -> Result<(), PolicyError> {
    let other = || {
        version
            .error(format_args!("this Airlock reads version {FORMAT_VERSION} of this file; upgrade Airlock"))
    };
    (version.text()? == FORMAT_VERSION).then_some(()).ok_or_else(other)
}
