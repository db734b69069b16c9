//! Turns policy files and flags into the specification of a session. Nothing in this crate is asynchronous.
//!
//! A launch goes through these steps, each with the user's directories and variables in a
//! [`LaunchContext`](context::LaunchContext):
//!
//! 1. [`language`] reads the files and flags, and merges them into one [`Policy`](language::Policy).
//! 2. [`trust`] checks that the user has approved the project's file.
//! 3. [`resolve`] combines the policy with the [`builtin`] base and the agent's [`profile`].
//! 4. The result is a [`spec::SessionSpec`], which the daemon runs, or a [`summary`], which `explain` prints.
//!
//! A new policy key goes in `language/keys/`, and a new agent profile in `profile/agents/`.

#![forbid(unsafe_code)]

pub mod accepted_gaps;
pub mod builtin;
pub mod context;
pub mod credentials;
pub mod declined_offers;
pub mod edit;
mod error;
pub mod git;
pub mod gpu;
pub mod held_scan;
pub mod language;
pub mod login_answers;
pub mod profile;
pub mod project_env;
pub mod reload;
pub mod resolve;
pub mod settings_file;
pub mod spec;
pub mod state_file;
pub mod summary;
pub mod trust;

pub use self::error::Error;
