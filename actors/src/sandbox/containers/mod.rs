//! A session's container engine: the actor that owns it, and the task that connects it to the session's proxy.

mod actor;
#[cfg(target_os = "linux")]
pub(super) mod network;

pub use self::actor::Containers;
