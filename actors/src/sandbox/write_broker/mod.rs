//! The daemon's side of a sandbox's write broker.

mod actor;
mod journal_requests;
mod mounts;

pub use self::actor::{BrokerMessage, BrokerOwner, PlannedBroker};
