//! Certificates: those that the proxy trusts, those that it shows, and the files in which a sandbox gets them.

mod authority;
mod roots;
mod stores;

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

pub use self::authority::Identities;
pub use self::roots::Roots;
use self::stores::read_pem;
pub use self::stores::{java_store, write_pem};

/// A certificate in DER.
pub type Certificate = serde_bytes::ByteBuf;

pub const HTTP_2: &[u8] = b"h2";
pub const HTTP_1: &[u8] = b"http/1.1";

/// The cryptography behind all of Airlock's TLS.
#[allow(
    deprecated,
    reason = "it lacks post-quantum key exchange, but builds with a C compiler alone and runs nothing at start-up"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
