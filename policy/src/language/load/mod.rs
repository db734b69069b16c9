//! Finds the policy files, loads their bases, and merges them with the command-line flags.

pub mod bases;
mod deno_egg;
pub mod flags;
pub mod layers;
