//! `airlock doctor`: tests each backend and the resource limits on this machine by using them.

pub mod apparmor;
mod probe;
mod report;

pub use self::probe::run_probe;
pub use self::report::Report;
