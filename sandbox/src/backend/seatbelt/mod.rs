//! Translates a plan into a profile for Seatbelt, the sandbox of macOS. A profile is plain text, so this module is
//! compiled and tested on every system.
//!
//! In a profile, the last matching rule decides. So every `deny` rule comes after every `allow` rule, and excludes the
//! paths that more specific rules grant beneath its own path.

mod policy;
mod profile;
#[cfg(test)]
mod tests;

pub use self::policy::{LoopbackPort, SeatbeltRules};
pub use self::profile::KeeperResources;
