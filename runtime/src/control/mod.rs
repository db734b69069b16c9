//! The control protocol between the command line and the daemon.

pub mod client;
pub mod protocol;
pub mod server;
