//! The control protocol between the command line and the daemon.

mod attend;
pub mod client;
pub mod protocol;
pub mod server;
