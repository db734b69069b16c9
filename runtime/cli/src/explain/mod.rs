//! `airlock explain`: prints what a session would be allowed to do, and which rule decides.

mod host;
mod path;
mod summary;

pub use self::host::{HostExplanation, HostQuery};
pub use self::path::PathExplanation;
pub use self::summary::print_summary;
