//! The launcher: the process that stays in the user's terminal while the daemon runs a session.
//!
//! `airlock run` uses it once the policy is resolved, and `airlock attach` uses it for an existing session.

mod event_loop;
mod launch;
mod terminal;

pub use self::launch::{Launcher, MAX_LAUNCH_ATTEMPTS, attach};
