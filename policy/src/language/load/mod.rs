//! Finds the policy files, loads their bases, and merges them with the command-line flags.

pub mod bases;
pub mod flags;
pub mod layers;
