//! The workspaces in which the user has declined a first policy, stored in `declined-offers.json` in the state
//! directory.

use std::collections::BTreeSet;

use airlock_base::{AbsPath, StateDir};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::language::PolicyError;
use crate::state_file::{STORED_VERSION, read_stored, write_stored};

const FILE: &str = "declined-offers.json";

/// This is a stored format.
#[derive(Serialize, Deserialize)]
struct Declined {
    version: u64,
    workspaces: BTreeSet<String>,
}

fn read(state: &StateDir) -> Result<BTreeSet<String>, PolicyError> {
    let declined: Option<Declined> = read_stored(state, FILE, "remove it, and answer again")?;
    Ok(declined.map(|declined| declined.workspaces).unwrap_or_default())
}

/// Whether the user has declined the offer in `workspace`.
pub fn contains(state: &StateDir, workspace: &AbsPath) -> Result<bool, PolicyError> {
    Ok(read(state)?.contains(&workspace.to_string()))
}

/// Records that the user has declined the offer in `workspace`.
pub fn add(state: &StateDir, workspace: &AbsPath) -> Result<(), Error> {
    let _lock = state.lock_config()?;
    let mut workspaces = read(state)?;
    workspaces.insert(workspace.to_string());
    Ok(write_stored(state, FILE, &Declined { version: STORED_VERSION, workspaces })?)
}
