//! The actor that watches sandboxes' paths for changes.

mod changes;
#[cfg(target_os = "linux")]
mod inotify;
#[cfg(not(target_os = "linux"))]
mod unsupported;

pub use self::changes::{PathChange, PathChanges};
#[cfg(target_os = "linux")]
pub use self::inotify::{PathWatcher, Subscribe, Subscription};
#[cfg(not(target_os = "linux"))]
pub use self::unsupported::{PathWatcher, Subscribe, Subscription};
