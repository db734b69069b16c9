//! Limits the resources of a session, with a cgroup where possible and otherwise with rlimits.

pub mod cgroup;
mod inherited;
mod resources;

pub use self::inherited::raise_own_limits;
pub use self::resources::Resources;
