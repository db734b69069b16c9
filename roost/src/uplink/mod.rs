//! A wing's connection to its roost.
//!
//! The uplink keeps one WebSocket open to the roost, and reconnects when that fails. For each channel that the roost
//! requests, the uplink opens another WebSocket and forwards the encrypted frames to and from the wing's daemon.

mod channel;
mod connection;
mod context;
mod process;

pub(crate) use self::connection::stay_connected;
pub(crate) use self::context::UplinkContext;
pub use self::process::{Error, run};
