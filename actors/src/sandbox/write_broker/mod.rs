//! The daemon's side of a sandbox's write broker.

mod actor;
mod mounts;

pub use self::actor::{BrokerOwner, PlannedBroker};
