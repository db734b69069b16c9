//! `airlock explain`: prints what a session would be allowed, and which rule decides.

mod host;
mod path;
mod text;

pub use self::host::{HostAnswer, Question};
pub use self::path::PathAnswer;
pub use self::text::print_summary;
