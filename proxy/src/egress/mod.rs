//! How connections leave this machine: straight, or through a company's proxy.

mod connect;
mod network;
mod upstream_proxy;

use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio_util::either::Either;

pub use self::network::{Network, SystemNetwork, dial_any};
pub use self::upstream_proxy::UpstreamProxy;
use crate::Roots;

/// A connection outwards. It has TLS of its own only to an upstream proxy that asks for that.
pub type Wire = Either<TcpStream, Box<tokio_rustls::client::TlsStream<TcpStream>>>;

/// What is settled about the way out when a sandbox starts.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Egress {
    /// The proxy to go through.
    pub upstream: Option<UpstreamProxy>,
    /// What servers are verified by.
    pub roots: Roots,
}
