//! Replaces secrets in a stream of bytes with `[REDACTED:NAME]`.

mod patterns;
mod stream;

pub use patterns::{Patterns, SHORTEST_SECRET};
pub use stream::Redaction;
