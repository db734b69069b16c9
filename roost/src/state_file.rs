//! Removal of a file from the state directory.

use std::io::ErrorKind;

use airlock_base::{Context, IoError, StateDir};

/// Removes the file `name`, and returns whether the file existed.
pub fn remove(state: &StateDir, name: &str) -> Result<bool, IoError> {
    let path = state.path.join(name);
    match std::fs::remove_file(&path) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error).context(format_args!("remove {path}")),
    }
}
