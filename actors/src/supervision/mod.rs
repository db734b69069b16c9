//! One small supervisor on ractor, which reads the tables in [`spec`].
//!
//! ractor supplies mailboxes, links and the actors' tasks. It kills the children of a stopping actor in
//! no order and skips clean-up after a panic, so every actor here runs inside one adapter that catches
//! the panic and takes the same ordered way out as for any other ending.

mod actor;
mod address;
mod node;
mod reason;
pub mod spec;
#[cfg(test)]
mod tests;

pub(crate) use actor::start_root;
pub use actor::{Fault, Worker, start};
pub use address::{Address, Gone, Service};
pub use node::{Node, TreeView};
pub use reason::Reason;
pub use spec::Role;
