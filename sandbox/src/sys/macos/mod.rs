//! The macOS half of `sys`.

#[allow(unsafe_code)]
mod calls;
mod process_set;
mod signal_queue;
pub mod this_process;

pub use self::process_set::ProcessSet;
pub use self::signal_queue::SignalQueue;
