//! Certificates: the roots that the proxy trusts, the certificates that it presents on routes, and the file formats in
//! which a sandbox receives certificates.

mod authority;
mod crypto;
mod formats;
mod roots;

pub use self::authority::RouteCertificates;
pub use self::crypto::{ALPN_HTTP_1, ALPN_HTTP_2, provider, server_name};
pub use self::formats::{Certificate, java_store, write_pem};
pub use self::roots::{LoadedRoots, Roots, RootsError};
