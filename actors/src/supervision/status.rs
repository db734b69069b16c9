//! The exit statuses that Airlock itself produces.

/// The command ran out of time.
pub const TIMED_OUT: u8 = 124;
/// Airlock refused to run the command, or failed.
pub const REFUSED: u8 = 125;
/// The command cannot be executed.
pub const NOT_EXECUTABLE: u8 = 126;
/// There is no such command or tool.
pub const NOT_FOUND: u8 = 127;
