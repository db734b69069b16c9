//! Builds a sandbox's mounts from a plan, verifies them, and repairs them while the sandbox runs.

pub mod devices;
mod overlay;
mod pending;
mod prepare;
mod repair;
mod scratch;
pub mod stubs;
mod verify;

pub use self::prepare::prepare_mounts;
pub use self::repair::repair_mounts;
pub use self::verify::{CoveredMounts, verify_mounts};
