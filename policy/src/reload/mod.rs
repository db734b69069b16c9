//! Reads the policy of a running session again, and separates the changes that can be applied from those that need
//! a restart.

mod paths;
mod save;
mod snapshot;
mod state;

pub use self::save::SavedGrant;
pub use self::state::ReloadState;

/// The start of a message about a change that a running session cannot take.
pub const NEEDS_RESTART: &str = "this needs a restart of the session (`airlock session restart`)";
