//! The macOS backend: a keeper starts the command under `sandbox-exec`, with a [generated profile](crate::seatbelt).

pub mod cgroup;
mod family;
pub(crate) mod helper;
mod signal_queue;
pub mod this_process;

pub(crate) use family::Family;
pub use signal_queue::SignalQueue;
