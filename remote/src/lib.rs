//! The encrypted channel, passkeys, and the portal's server.

#![forbid(unsafe_code)]
#![allow(missing_docs)]

pub mod call;
pub mod cipher;
mod error;
pub mod fingerprint;
pub mod line;
pub mod local_tls;
pub mod passkeys;
pub mod portal;
pub mod static_key;
pub use self::error::Error;
