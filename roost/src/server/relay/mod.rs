//! The relay, which connects users to their wings.
//!
//! `uplinks` serves the wings' WebSockets. `channel` opens a channel to a wing for a user. `clients` forwards such a
//! channel's ciphertext to a browser or a device, and `mcp` uses a channel itself, for MCP over HTTP.

mod channel;
mod clients;
mod error;
mod mcp;
mod revocation;
mod uplinks;

use std::sync::Arc;

use axum::Router;

pub use self::mcp::oversized_mcp_response;
use super::state::Roost;

pub fn routes() -> Router<Arc<Roost>> {
    clients::routes().merge(uplinks::routes()).merge(mcp::routes())
}
