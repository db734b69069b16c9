//! The control protocol between the command line and the daemon.

mod attend;
pub mod channel;
pub mod client;
mod keys;
mod line;
pub mod protocol;
pub mod server;
pub mod stopped;
