//! System calls, and thin wrappers around them.
//!
//! This is the only module with `unsafe` code, and only the files that are marked for it may contain any.

#[allow(unsafe_code)]
mod allocator;
mod errno;
#[allow(unsafe_code)]
mod exec;
#[allow(unsafe_code)]
mod fork;
#[cfg(target_os = "linux")]
pub(crate) mod linux;
#[cfg(target_os = "macos")]
pub(crate) mod macos;
pub(crate) mod mount_table;
#[allow(unsafe_code)]
mod signals;

pub use self::allocator::{limit_kept_memory, release_free_memory};
pub(crate) use self::exec::ExecImage;
pub use self::fork::SingleThread;
#[cfg(target_os = "linux")]
pub(crate) use self::linux as os;
#[cfg(target_os = "macos")]
pub(crate) use self::macos as os;
pub(crate) use self::signals::ignored_signals;
pub use self::signals::reset_signals;
