//! The building blocks for controlling a wing remotely. The daemon and the roost share this code.
//!
//! - [`channel`]: the end-to-end encrypted channel between a client and the daemon, and the transports that carry it.
//! - [`passkeys`]: the stored passkeys that unlock a locked wing.
//! - [`local_tls`]: the certificate authority for HTTPS on loopback, and the user's trust stores.
//! - [`portal`]: the HTTP server of `airlock serve --local`. The page that it serves is in `web/`.

#![forbid(unsafe_code)]

pub mod channel;
mod error;
pub mod local_tls;
pub mod passkeys;
pub mod portal;

pub use self::error::{AuthorityDamage, Error};
