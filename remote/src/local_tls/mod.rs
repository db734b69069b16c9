//! HTTPS for a server on loopback: a certificate authority that can sign only for loopback names and addresses, and the
//! user's trust stores, to which the authority is added.

mod authority;
mod setup;
mod trust_store;

pub use self::authority::RootCertificate;
pub use self::setup::set_up_https;
pub use self::trust_store::{TrustStore, TrustStoreError};
