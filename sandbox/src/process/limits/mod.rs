//! Limits the resources of a session, with a cgroup where possible and otherwise with rlimits.

mod capacity;
pub mod cgroup;
mod defaults;
mod inherited;
mod resources;

pub use self::defaults::DefaultLimits;
pub use self::inherited::raise_own_limits;
pub use self::resources::Resources;
