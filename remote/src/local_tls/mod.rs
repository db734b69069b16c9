//! HTTPS for the local portal: an authority that is good for loopback alone, and the user's trust in it.

pub mod authority;
pub mod trust_store;

pub use self::authority::{Authority, Root};
pub use self::trust_store::TrustStore;
