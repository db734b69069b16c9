//! The roost, a server through which users reach their wings, and the programs that connect to a roost.
//!
//! - [`server`] is the roost: sign-in, the directory of wings, and the relay.
//! - [`uplink`] is a wing's connection to its roost.
//! - [`client`] has the commands that a user runs against a roost.
//!
//! The private modules are shared by those three: `wire` has the JSON messages, `transport` the HTTP and WebSocket
//! client, `direct` the WebRTC connection between a client and a wing, and `mcp` the MCP server for several wings.

#![forbid(unsafe_code)]

pub mod client;
mod direct;
mod limits;
mod mcp;
pub mod server;
mod state_file;
mod transport;
pub mod uplink;
mod wire;
