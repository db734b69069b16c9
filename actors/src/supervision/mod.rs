//! A small supervisor on top of ractor, driven by the tables in [`spec`].
//!
//! ractor provides mailboxes, links and the actors' tasks. On its own, ractor kills the children of a stopping actor in
//! no particular order, and skips clean-up after a panic. Every actor therefore runs inside one adapter, which catches
//! panics and always stops actors in [`spec::STOP_ORDER`].
//!
//! # Adding an actor
//!
//! 1. Add a [`Role`], its entry in [`Role::spec`], and its position in [`spec::STOP_ORDER`]. Add a session's child
//!    to [`spec::KEPT_BY_REVOKE`] if it must survive `revoke --keep-running`.
//! 2. Implement [`Worker`] for a struct that owns the actor's resource, with an enum for its messages.
//! 3. Call [`start`] from the supervisor. The root starts its children in `daemon/root.rs`. Another crate adds a
//!    child to the root with `Daemon::start_service`.
//!
//! Other code reaches the actor through its [`Address`], or through a [`Service`] if the actor is restarted. The
//! actor's [`Node`] runs its background tasks and stops it.

mod actor;
mod address;
mod error;
mod node;
mod reason;
pub mod spec;
pub mod status;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;

pub(crate) use self::actor::start_root;
pub use self::actor::{Worker, start};
pub use self::address::{Address, Service};
pub(crate) use self::error::SupervisionError;
pub use self::error::{ActorError, ActorStopped};
pub use self::node::{Node, TreeView};
pub use self::reason::Reason;
pub use self::spec::Role;
