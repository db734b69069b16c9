//! The gaps that the user has accepted on a terminal, in `accepted-gaps.json`.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};

use airlock_base::state_dir::write_private;
use airlock_base::{Context, StateDir};
use serde::{Deserialize, Serialize};

use crate::Error;

const FILE: &str = "accepted-gaps.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    v: u32,
    /// Each is a backend, a kind of gap, and its path if it has one.
    gaps: BTreeSet<String>,
}

pub fn read(state: &StateDir) -> Result<BTreeSet<String>, Error> {
    let path = state.path.join(FILE);
    let stored = match std::fs::read(&path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(BTreeSet::new());
        }
        bytes => bytes.context(format_args!("read {path}"))?,
    };
    let stored = serde_json::from_slice::<Stored>(&stored).ok().filter(|stored| stored.v == FORMAT_VERSION);
    let damaged = || io::Error::other("it is damaged, or from a later version; remove it to be asked again");
    Ok(stored.map(|stored| stored.gaps).ok_or_else(damaged).context(format_args!("read {path}"))?)
}

pub fn add(state: &StateDir, keys: &[String]) -> Result<(), Error> {
    let gaps = read(state)?.into_iter().chain(keys.iter().cloned()).collect();
    let text =
        serde_json::to_vec_pretty(&Stored { v: FORMAT_VERSION, gaps }).context("encode the accepted gaps")?;
    Ok(write_private(&state.path.join(FILE), &text)?)
}
