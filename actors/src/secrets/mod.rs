//! A session's secrets: where they come from, the actor that holds them, and those that keep them fresh.

mod command;
mod expiry;
mod refresher;
mod source;
mod spec;
mod store;
#[cfg(test)]
mod tests;
mod values;

pub use self::source::{Source, fetch_all};
pub use self::spec::{Refresh, SecretSpec, SourceSpec};
pub use self::store::{Lease, SecretMessage, SecretStore, Sources};
