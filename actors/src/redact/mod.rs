//! Replaces secrets in a stream of bytes with `[REDACTED:NAME]`.
//!
//! Each secret has several forms: its plain text and its common encodings. The forms are searched for in the text with
//! its line ends removed, so wrapped lines, LF and CRLF need no special cases.

mod forms;
mod gram_filter;
mod live;
mod patterns;
mod stream;
#[cfg(test)]
mod tests;
mod unwrapped;

pub(crate) use self::forms::length_to_match;
pub(crate) use self::live::LivePatterns;
pub use self::patterns::Patterns;
pub use self::stream::Redaction;
