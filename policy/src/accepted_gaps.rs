//! The gaps that the user has accepted at a prompt, stored in `accepted-gaps.json` in the state directory.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use airlock_base::state_dir::write_private;
use airlock_base::{Context, StateDir};
use serde::{Deserialize, Serialize};

use crate::Error;

const FILE: &str = "accepted-gaps.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct AcceptedGaps {
    #[serde(rename = "v")]
    version: u32,
    /// The key of each gap: a backend, a kind of gap, and the gap's path if it has one.
    gaps: BTreeSet<String>,
}

/// The keys of the accepted gaps.
pub fn read(state: &StateDir) -> Result<BTreeSet<String>, Error> {
    let path = state.path.join(FILE);
    let bytes = match std::fs::read(&path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(BTreeSet::new());
        }
        result => result.context(format_args!("read {path}"))?,
    };
    match serde_json::from_slice(&bytes) {
        Ok(AcceptedGaps { version: FORMAT_VERSION, gaps }) => Ok(gaps),
        _ => Err(Error::DamagedAcceptedGaps(path)),
    }
}

/// Records the gaps with these keys as accepted.
pub fn add(state: &StateDir, keys: &[String]) -> Result<(), Error> {
    let mut gaps = read(state)?;
    gaps.extend(keys.iter().cloned());
    let bytes = serde_json::to_vec_pretty(&AcceptedGaps { version: FORMAT_VERSION, gaps })
        .context("encode the accepted gaps")?;
    Ok(write_private(&state.path.join(FILE), &bytes)?)
}
