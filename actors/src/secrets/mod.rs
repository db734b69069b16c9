//! A session's secrets: their sources, the actor that stores them, and the actors that refresh them.

mod command;
mod error;
mod expiry;
mod message;
mod refresher;
mod source;
mod store;
#[cfg(test)]
mod tests;
pub mod trusted_program;
mod values;

pub use self::error::{FetchErrors, RedactionError, SourceError};
pub use self::message::{Lease, SecretMessage};
pub(crate) use self::source::resolve_command;
pub use self::source::{AgentView, FetchedSecrets, ResolvedSource, fetch_all};
pub use self::store::SecretStore;
