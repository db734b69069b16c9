//! What both ends of a channel know about calls of the tools.

/// The largest call, in bytes.
pub const LARGEST_CALL: usize = 2 << 20;

/// The name of a call that does nothing.
pub const PING: &str = "ping";
