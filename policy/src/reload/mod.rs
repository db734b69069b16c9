//! Reads the policy of a running session again, and separates the changes that can be applied from those that need
//! a restart.

mod snapshot;
mod state;

pub use self::state::ReloadState;
