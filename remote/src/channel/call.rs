//! Constants for the tool calls that a channel carries. Both ends must agree on them.

/// The maximum size of a call, in bytes of JSON.
pub const MAX_CALL_LEN: usize = 2 << 20;

/// The name of a call that does nothing. A client sends it to check that the channel is still open.
pub const PING: &str = "ping";
