//! Signs a session's commits and tags on the host, so that the session needs neither the key nor its agent.
//!
//! The session supplies only the object. The key and the program come from the user's git configuration.

mod config;
mod error;
mod object;
mod program;
mod signer;

pub use self::signer::Signer;
