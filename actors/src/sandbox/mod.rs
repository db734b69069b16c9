//! One sandbox, which belongs to a session or to an exec, and the actors that own its parts.

pub mod child;
pub mod containers;
pub mod isolation;
pub mod journal;
mod launch;
mod network_files;
pub mod network_log;
mod overlay_guard;
pub mod path_grants;
mod path_guard;
pub mod ports;
mod private_layer;
pub mod proxy;
pub mod refusals;
pub mod requests;
mod scratch;
mod secret_search;
mod socket_channel;
pub mod workspace;
mod write_broker;

pub use self::launch::{LaunchParams, RunningSandbox, launch_or_stop, plan};
pub use self::write_broker::BrokerOwner;
