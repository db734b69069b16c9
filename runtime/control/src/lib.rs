//! The protocol of the daemon's control socket, and its clients.
//!
//! - [`protocol`] defines the messages. [`launch`], [`remote_channel`], [`uplink`] and [`caller`] define the larger
//!   values that the messages contain.
//! - [`client`] is the blocking client, which the command line uses. It also starts and stops the daemon.
//! - [`async_client`] is the client of the MCP server, the portal and the uplink.

#![forbid(unsafe_code)]

pub mod async_client;
pub mod async_runtime;
pub mod caller;
pub mod client;
mod error;
pub mod launch;
pub mod protocol;
pub mod remote_channel;
pub mod roost_name;
pub mod session_match;
pub mod spawn;
pub mod suspended_daemon;
pub mod uplink;

pub use self::error::Error;
