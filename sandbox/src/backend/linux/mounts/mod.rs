//! Builds a sandbox's mounts from a plan, verifies them, and adds to them while the sandbox runs.

mod as_nobody;
mod covers;
pub mod devices;
mod grant;
mod layer;
mod mask;
mod mask_update;
mod overlay;
mod pending;
mod prepare;
mod repair;
mod running_sandbox;
mod scratch;
pub mod stubs;
mod verify;
mod versions;

pub use self::grant::mount_grant;
pub use self::mask::create_entry;
pub use self::mask_update::{forget_lookups, update_masks};
pub use self::overlay::fd_path;
pub use self::prepare::prepare_mounts;
pub use self::repair::repair_mounts;
pub use self::running_sandbox::JoinedSandbox;
pub use self::verify::{CoveredMounts, verify_mounts};
pub use self::versions::mount_versions;
