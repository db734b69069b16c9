//! A session's secrets: where they come from, the actor that holds them, and those that keep them fresh.

mod command;
mod expiry;
mod refresher;
mod source;
mod store;
#[cfg(test)]
mod tests;
mod values;

pub use self::source::{Source, fetch_all};
pub use self::store::{Lease, SecretMessage, SecretStore, Sources};
