//! What a person does with a roost from a terminal, and their agent through MCP.

pub mod account;
pub mod connect;
pub mod directory;
pub mod login;
mod pins;

use airlock_runtime::for_roost::{Context, Error, StateDir};

/// Returns whether the state directory had that file.
fn remove(state: &StateDir, file: &str) -> Result<bool, Error> {
    let path = state.path.join(file);
    match std::fs::remove_file(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true).context(format_args!("remove {path}")),
    }
}
