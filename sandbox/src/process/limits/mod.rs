//! Limits the resources of a session, with a cgroup where possible and otherwise with rlimits.

mod capacity;
pub mod cgroup;
mod defaults;
mod inherited;
#[cfg(target_os = "linux")]
mod oom_score;
mod resources;

pub use self::defaults::DefaultLimits;
pub use self::inherited::raise_own_limits;
#[cfg(target_os = "linux")]
pub(crate) use self::oom_score::OomScore;
pub use self::resources::Resources;
