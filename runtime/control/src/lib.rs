//! The protocol of the control socket, and its clients.

#![forbid(unsafe_code)]
#![allow(missing_docs)]

pub mod caller;
pub mod channel;
pub mod client;
mod error;
pub mod label;
pub mod one_thread;
pub mod order;
pub mod protocol;
pub mod purpose;
pub mod session_match;
pub mod start;
pub mod stopped;
pub mod uplink;
pub use self::error::Error;
