//! A control group for one session, which limits the session's memory and its number of processes.

#[cfg(target_os = "linux")]
mod enclosing;
#[cfg(target_os = "linux")]
mod hierarchy;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
mod report;

#[cfg(target_os = "linux")]
pub(super) use self::enclosing::{enclosing_memory_limit, enclosing_pid_limit, read_number};
#[cfg(target_os = "linux")]
pub use self::linux::Group;
#[cfg(target_os = "macos")]
pub use self::macos::Group;
pub use self::report::{CgroupVersion, LimitEvents};
