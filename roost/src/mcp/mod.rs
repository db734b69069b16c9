//! One MCP server for all of a user's wings, and the encrypted channel over which it calls a wing's tools.
//!
//! `airlock mcp connect` serves it on standard input and output, and the roost serves it at `/mcp`.

mod server;
mod wing_channel;

pub use self::server::{BoxError, MultiWingServer, Wings};
pub use self::wing_channel::{UnverifiedChannel, WingChannel, WingChannelError};
