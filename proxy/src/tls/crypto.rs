//! The rustls settings that TLS clients and servers share.

use std::io;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;

use crate::hosts::Host;

pub const ALPN_HTTP_2: &[u8] = b"h2";
pub const ALPN_HTTP_1: &[u8] = b"http/1.1";

/// The cryptography provider for all of Airlock's TLS.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but needs only a C compiler and runs no code at start-up"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The name against which the certificate of `host` is verified.
pub fn server_name(host: &Host) -> io::Result<ServerName<'static>> {
    match host {
        Host::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other),
        Host::Address(address) => Ok(ServerName::from(*address)),
    }
}
