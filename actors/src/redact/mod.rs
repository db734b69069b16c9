//! Replaces secrets in a stream of bytes with `[REDACTED:NAME]`.
//!
//! Each secret has a list of [`forms`]. They are searched for in the text without its line ends, so that
//! wrapped lines, LF and CRLF are all one case.

mod forms;
mod gram_filter;
mod patterns;
mod stream;
#[cfg(test)]
mod tests;
mod unwrapped;

pub use stream::Redaction;

pub use self::patterns::{LivePatterns, Patterns, length_to_match};
