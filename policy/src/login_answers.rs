//! The user's answers to the question whether an agent's login may be routed, stored in `agent-logins.json` in the
//! state directory.

use std::collections::BTreeMap;

use airlock_base::StateDir;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::language::{AgentLogin, PolicyError};
use crate::state_file::{STORED_VERSION, read_stored, write_stored};

/// The file's name.
pub const FILE: &str = "agent-logins.json";

/// This is a stored format.
#[derive(Serialize, Deserialize)]
struct Answers {
    version: u64,
    /// By the name of the profile.
    agents: BTreeMap<String, AgentLogin>,
}

fn read_all(state: &StateDir) -> Result<BTreeMap<String, AgentLogin>, PolicyError> {
    let answers: Option<Answers> = read_stored(state, FILE, "remove it, and answer again")?;
    Ok(answers.map(|answers| answers.agents).unwrap_or_default())
}

/// The answer for the agent with this `profile`, if the user has given one.
pub fn read(state: &StateDir, profile: &str) -> Result<Option<AgentLogin>, PolicyError> {
    Ok(read_all(state)?.remove(profile))
}

/// Stores the answer for the agent with this `profile`.
pub fn write(state: &StateDir, profile: &str, answer: AgentLogin) -> Result<(), Error> {
    let _lock = state.lock_config()?;
    let mut agents = read_all(state)?;
    agents.insert(profile.to_owned(), answer);
    Ok(write_stored(state, FILE, &Answers { version: STORED_VERSION, agents })?)
}
