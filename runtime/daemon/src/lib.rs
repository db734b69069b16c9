//! The daemon's process, and what it serves.

#![forbid(unsafe_code)]
#![allow(missing_docs)]

pub mod access;
pub mod audit_log;
pub mod channel;
pub mod control;
mod error;
#[cfg(feature = "faults")]
pub mod fuzz;
pub mod mcp;
pub mod operations;
pub mod process;
pub mod tether;
pub mod uplink;
pub mod wing;
pub use self::error::Error;
