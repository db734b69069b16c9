//! The control protocol between the command line and the daemon.

pub mod attend;
pub mod keys;
pub mod line;
pub mod server;
